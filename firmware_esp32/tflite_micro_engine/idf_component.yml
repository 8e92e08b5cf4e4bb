description: Runs edgefed bundles on TensorFlow Lite Micro
dependencies:
  idf: ">=5.5,<6"
  espressif/esp-tflite-micro: "==1.3.8"
  # Other versions give other outputs, and need another arena size.
  espressif/esp-nn: "==1.1.2"
