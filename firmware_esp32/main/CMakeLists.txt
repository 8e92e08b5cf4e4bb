get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
file(GLOB sources "${root}/main/*.c" "${root}/core/*.c" "${root}/core/int8/*.c")

# With no REQUIRES, a sensor's code can use any of ESP-IDF's drivers.
idf_component_register(SRCS ${sources} INCLUDE_DIRS "${root}")

if(EDGEFED_TFLITE_MICRO)
    target_compile_definitions(${COMPONENT_LIB} PRIVATE EF_ENGINE=ef_tflite_micro_engine)
else()
    target_compile_definitions(${COMPONENT_LIB} PRIVATE EF_ENGINE=ef_int8_engine)
endif()
