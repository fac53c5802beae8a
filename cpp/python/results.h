// Construction of the runtime's named tuples, which is about four times as fast as in Python.
#pragma once

#include <pybind11/pybind11.h>

#include <array>

#include "decision/decision_rule.h"

namespace gaitsdk {

namespace py = pybind11;

class TupleType {
 public:
  explicit TupleType(py::type type) : type_(std::move(type)) {
    if (!PyType_IsSubtype(get_type(), &PyTuple_Type)) throw py::type_error("Expected a named tuple class.");
  }

  template <class... Fields>
  py::object operator()(Fields... fields) const {
    PyObject* instance = get_type()->tp_alloc(get_type(), sizeof...(fields));
    if (!instance) throw py::error_already_set();
    Py_ssize_t index = 0;
    for (PyObject* field : {fields.release().ptr()...}) PyTuple_SET_ITEM(instance, index++, field);
    // Its fields can form no cycle, and a large batch would keep the garbage collector busy.
    PyObject_GC_UnTrack(instance);
    return py::reinterpret_steal<py::object>(instance);
  }

 private:
  PyTypeObject* get_type() const { return reinterpret_cast<PyTypeObject*>(type_.ptr()); }

  py::type type_;
};

class DecisionBuilder {
 public:
  // `statuses` are known, new and unsure.
  DecisionBuilder(py::type decision, py::type candidate, std::array<py::object, 3> statuses)
      : decision_(std::move(decision)), candidate_(std::move(candidate)), statuses_(std::move(statuses)) {}

  py::object build(DecisionOutcome outcome, const Candidate* candidates, size_t count,
                   const py::dict& names) const {
    py::tuple candidate_tuples(count);
    py::object identity = py::none();
    // In a large gallery each lookup misses the cache several times, and a tight loop overlaps those misses.
    PyObject** items = PySequence_Fast_ITEMS(candidate_tuples.ptr());
    for (size_t i = 0; i < count; ++i) items[i] = py::int_(candidates[i].identity).release().ptr();
    for (size_t i = 0; i < count; ++i) {
      PyObject* name = PyDict_GetItemWithError(names.ptr(), items[i]);
      if (!name) throw py::key_error("A candidate identity has no name.");
      Py_INCREF(name);
      Py_SETREF(items[i], name);
    }
    for (size_t i = 0; i < count; ++i) {
      auto name = py::reinterpret_borrow<py::object>(items[i]);
      if (i == 0 && outcome.status == Status::kKnown) identity = name;
      candidate_tuples[i] = candidate_(std::move(name), py::float_(candidates[i].probability),
                                       py::float_(candidates[i].distance));
    }
    return decision_(statuses_[static_cast<size_t>(outcome.status)], std::move(identity),
                     py::float_(outcome.probability), std::move(candidate_tuples), py::none());
  }

 private:
  TupleType decision_, candidate_;
  std::array<py::object, 3> statuses_;
};

}  // namespace gaitsdk
