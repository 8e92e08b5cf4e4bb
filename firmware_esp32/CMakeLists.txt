# The ESP-IDF component. `edgefed esp32 new` writes a project around it.
file(GLOB sources "${CMAKE_CURRENT_LIST_DIR}/core/*.c" "${CMAKE_CURRENT_LIST_DIR}/core/int8/*.c"
     "${CMAKE_CURRENT_LIST_DIR}/idf/*.c")

idf_component_register(
    SRCS ${sources}
    INCLUDE_DIRS include .
    PRIV_REQUIRES bootloader_support esp_event esp_http_client esp_netif esp_partition esp_timer
                  esp_wifi mbedtls mqtt nvs_flash)

# The kernels are tuned for -O2, whatever the application is built with. Fused multiply-adds would
# round differently from the server, whose tests each bundle carries.
target_compile_options(${COMPONENT_LIB} PRIVATE -O2 -ffp-contract=off)

if(EDGEFED_TFLITE_MICRO)
    target_compile_definitions(${COMPONENT_LIB} PRIVATE EF_ENGINE=ef_tflite_micro_engine)
    idf_component_optional_requires(PRIVATE tflite_micro_engine)
else()
    target_compile_definitions(${COMPONENT_LIB} PRIVATE EF_ENGINE=ef_int8_engine)
endif()
