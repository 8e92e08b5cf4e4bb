version: "0.2.0"
description: Runs a model that an edgefed server trains and keeps up to date
license: Apache-2.0
dependencies:
  idf: ">=5.5,<6"
