// Little-endian serialization of caches. The reader checks the bounds of every read.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace gaitsdk {

struct InvalidCache : std::runtime_error {
  InvalidCache() : std::runtime_error("The cache is corrupt or does not match this gallery.") {}
};

inline void check_cache(bool condition) {
  if (!condition) throw InvalidCache();
}

class BinaryWriter {
 public:
  template <class T>
  void write(const T* values, size_t count) {
    static_assert(std::is_trivially_copyable_v<T>);
    if (count) bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
  }
  template <class T>
  void write(T value) {
    write(&value, 1);
  }
  template <class T>
  void write_list(const std::vector<T>& values) {
    write<uint64_t>(values.size());
    write(values.data(), values.size());
  }

  std::string bytes;
};

class BinaryReader {
 public:
  explicit BinaryReader(std::string_view bytes) : remaining_(bytes) {}

  template <class T>
  void read(T* values, size_t count) {
    check_cache(count <= remaining_.size() / sizeof(T));
    if (count) std::memcpy(values, remaining_.data(), count * sizeof(T));
    remaining_.remove_prefix(count * sizeof(T));
  }
  template <class T>
  T read() {
    T value;
    read(&value, 1);
    return value;
  }
  template <class T>
  std::vector<T> read_list() {
    const auto count = read<uint64_t>();
    check_cache(count <= remaining_.size() / sizeof(T));
    std::vector<T> values(count);
    read(values.data(), values.size());
    return values;
  }

 private:
  std::string_view remaining_;
};

}  // namespace gaitsdk
