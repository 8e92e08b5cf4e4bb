file(GLOB sources "${CMAKE_CURRENT_LIST_DIR}/*.c")

# With no REQUIRES, this code can use edgefed and any of ESP-IDF's drivers.
idf_component_register(SRCS ${sources} INCLUDE_DIRS .)
