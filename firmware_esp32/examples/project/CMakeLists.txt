cmake_minimum_required(VERSION 3.16)

# The adapter is a component of its own, so that the default build downloads nothing for it.
if(EDGEFED_TFLITE_MICRO)
    list(APPEND EXTRA_COMPONENT_DIRS "${CMAKE_CURRENT_LIST_DIR}/components/edgefed/tflite_micro_engine")
endif()

include($ENV{IDF_PATH}/tools/cmake/project.cmake)
project(firmware)
