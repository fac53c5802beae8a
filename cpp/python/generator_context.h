// A context manager around a generator, which no interrupt can leave half entered or half exited.
//
// Python delivers KeyboardInterrupt on entry to any Python function, so a Python `__exit__` may be skipped.
// Here the only Python code that runs is the generator's, inside its own try blocks.
#pragma once

#include <pybind11/pybind11.h>

namespace gaitsdk {

namespace py = pybind11;

class GeneratorContext {
 public:
  explicit GeneratorContext(py::object generator) : generator_(std::move(generator)) {}

  void resume() const {
    const auto value = py::reinterpret_steal<py::object>(PyIter_Next(generator_.ptr()));
    if (!value && PyErr_Occurred()) throw py::error_already_set();
  }

  void exit(py::handle exception_type, py::handle, py::handle) const {
    if (exception_type.is_none())
      resume();
    else
      generator_.attr("close")();
  }

  static void bind(py::module_& module) {
    py::class_<GeneratorContext>(module, "GeneratorContext")
        .def(py::init([](py::iterator generator) { return GeneratorContext(std::move(generator)); }))
        .def("__enter__", &GeneratorContext::resume)
        .def("__exit__", &GeneratorContext::exit);
  }

 private:
  py::object generator_;
};

}  // namespace gaitsdk
