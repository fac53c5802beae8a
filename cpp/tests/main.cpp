#include <iostream>

#include "tests/check.h"

int main() {
  using namespace gaitsdk;
  try {
    for (const std::string& variant : list_supported_kernels()) {
      select_kernels(variant);
      test_kernels();
      test_random_operations();
      std::cout << variant << ": passed\n";
    }
    select_kernels(list_supported_kernels().front());
    test_corrupt_caches();
    test_threads();
  } catch (const std::exception& error) {
    std::cerr << get_kernels().name << ": " << error.what() << '\n';
    return 1;
  }
  std::cout << "caches and threads: passed\n";
}
