# Finds hnswlib's headers: in GAITSDK_HNSWLIB_DIR, else in the sdist's third_party/, else from its source
# package on PyPI, checked against a hash. Making an sdist fills third_party/, and so does running this with -P.

set(hnswlib_version 0.8.0)
set(hnswlib_sha256 cb6d037eedebb34a7134e7dc78966441dfd04c9cf5ee93911be911ced951c44c)
set(hnswlib_bundled "${CMAKE_CURRENT_LIST_DIR}/../third_party")

# Further arguments go to pip.
function(download_hnswlib directory)
  if(EXISTS "${directory}/hnswlib-${hnswlib_version}/hnswlib/hnswlib.h")
    return()
  endif()
  if(NOT Python_EXECUTABLE)
    find_program(Python_EXECUTABLE NAMES python3 python REQUIRED)
  endif()
  file(WRITE "${directory}/download/requirements.txt"
       "--no-binary hnswlib\nhnswlib==${hnswlib_version} --hash=sha256:${hnswlib_sha256}\n")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m pip download --quiet --no-deps --require-hashes ${ARGN}
            --requirement requirements.txt
    WORKING_DIRECTORY "${directory}/download"
    RESULT_VARIABLE exit_status)
  if(exit_status)
    message(FATAL_ERROR "Cannot download hnswlib ${hnswlib_version}. To build offline, set GAITSDK_HNSWLIB_DIR "
                        "to the directory that contains hnswlib/hnswlib.h.")
  endif()
  file(ARCHIVE_EXTRACT INPUT "${directory}/download/hnswlib-${hnswlib_version}.tar.gz" DESTINATION "${directory}"
       PATTERNS "*/hnswlib/*.h" "*/LICENSE")
  file(REMOVE_RECURSE "${directory}/download")
endfunction()

if(SKBUILD)
  # pip reads hnswlib's setup.py, whose imports are among our own build requirements.
  set(hnswlib_pip_options --no-build-isolation)
endif()

if(CMAKE_SCRIPT_MODE_FILE OR SKBUILD_STATE STREQUAL "sdist")
  download_hnswlib("${hnswlib_bundled}" ${hnswlib_pip_options})
endif()

if(GAITSDK_HNSWLIB_DIR)
  set(hnswlib_include "${GAITSDK_HNSWLIB_DIR}")
elseif(EXISTS "${hnswlib_bundled}/hnswlib-${hnswlib_version}")
  set(hnswlib_include "${hnswlib_bundled}/hnswlib-${hnswlib_version}")
else()
  download_hnswlib("${CMAKE_BINARY_DIR}" ${hnswlib_pip_options})
  set(hnswlib_include "${CMAKE_BINARY_DIR}/hnswlib-${hnswlib_version}")
endif()
