weft_layer(worker USES protocol)
weft_test_uses(worker passes)

# Only the vendor baselines need the toolkit, and only its headers.
find_path(CUDA_HEADERS cublasLt.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
if(CUDA_HEADERS AND NOT CUDA_HEADERS IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
  set_source_files_properties(baseline_cuda.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${CUDA_HEADERS}")
endif()
