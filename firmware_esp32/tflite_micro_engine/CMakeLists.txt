get_filename_component(root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)
idf_component_register(SRCS adapter.cc PRIV_INCLUDE_DIRS "${root}")
