idf_component_register(SRCS adapter.cc PRIV_REQUIRES edgefed)
