// gaitsdk._core: conversions and shape checks only. python/gaitsdk/_core.pyi documents it.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "core.h"
#include "python/generator_context.h"
#include "python/plausibility.h"
#include "python/poses.h"
#include "python/results.h"

namespace gaitsdk {
namespace {

using namespace py::literals;
using GilRelease = py::gil_scoped_release;
template <class T>
using Array = py::array_t<T, py::array::c_style>;

constexpr size_t kMaxNeighbours = 1024;
const ProbeOptions kDefaultOptions;

size_t get_extent(const py::array& array, py::ssize_t axis) { return static_cast<size_t>(array.shape(axis)); }

// Borrows the array without conversion, which would cost more than a small search.
Array<float> borrow_floats(py::handle object) {
  if (!Array<float>::check_(object)) throw py::type_error("Expected a contiguous float32 array.");
  return py::reinterpret_borrow<Array<float>>(object);
}

// One vector, or a matrix of them.
Vectors borrow_vectors(py::handle object, size_t dimension) {
  const auto array = borrow_floats(object);
  if (dimension == 0 || array.ndim() < 1 || array.ndim() > 2 ||
      get_extent(array, array.ndim() - 1) != dimension)
    throw py::type_error("Expected an array of shape (dimension,) or (rows, dimension).");
  return {array.data(), array.ndim() == 1 ? 1 : get_extent(array, 0)};
}

template <class T>
std::vector<T> to_vector(const py::object& values) {
  if (py::isinstance<py::list>(values) || py::isinstance<py::tuple>(values))
    return values.cast<std::vector<T>>();
  const py::array_t<T, py::array::c_style | py::array::forcecast> array(values);
  return {array.data(), array.data() + array.size()};
}

template <class T>
Array<T> to_array(const std::vector<T>& values) {
  return Array<T>(static_cast<py::ssize_t>(values.size()), values.data());
}

// `columns` is (ids, identities, by_user, times, recordings).
Records to_records(const py::tuple& columns) {
  return {to_vector<int64_t>(columns[0]), to_vector<int64_t>(columns[1]), to_vector<int64_t>(columns[4]),
          to_vector<int64_t>(columns[5]), to_vector<double>(columns[3]),  to_vector<uint8_t>(columns[2])};
}

// Never wait for the core's lock while holding the GIL: the writer may need it.
template <class Work>
auto call_without_gil(Work work) {
  GilRelease release;
  return work();
}

void bind_storage(py::class_<Core>& core) {
  core.def(py::init([](size_t dimension, size_t samples, size_t identities, size_t clusters) {
             return std::make_unique<Core>(dimension, IndexLimits{samples, identities, clusters});
           }),
           "dimension"_a, "max_scanned_samples"_a = IndexLimits{}.max_scanned_samples,
           "max_scanned_identities"_a = IndexLimits{}.max_scanned_identities,
           "max_scanned_clusters"_a = IndexLimits{}.max_scanned_clusters)
      .def_property_readonly("dimension", &Core::dimension)
      .def("get_search_method", &Core::get_method, py::call_guard<GilRelease>())
      .def("contains", &Core::contains, py::call_guard<GilRelease>())
      .def("reset_lock", &Core::reset_lock)
      .def("get_counts",
           [](const Core& self) {
             const Counts counts = call_without_gil([&] { return self.get_counts(); });
             return py::make_tuple(counts.identities, counts.assigned, counts.unsure);
           })
      .def(
          "get_sample_ids",
          [](const Core& self, std::optional<int64_t> identity) {
            return to_array(call_without_gil([&] { return self.get_sample_ids(identity); }));
          },
          "identity_id"_a = py::none())
      .def("count_samples",
           [](const Core& self, const py::object& identities) {
             return call_without_gil(
                 [&, ids = to_vector<int64_t>(identities)] { return self.get_sample_counts(ids); });
           })
      .def("get_columns",
           [](const Core& self, const py::object& samples) {
             const Records result =
                 call_without_gil([&, ids = to_vector<int64_t>(samples)] { return self.get_records(ids); });
             return py::make_tuple(to_array(result.ids), to_array(result.identities),
                                   to_array(result.by_user).attr("view")("bool"), to_array(result.times),
                                   to_array(result.recordings), to_array(result.sources));
           })
      .def("get_vectors",
           [](const Core& self, const py::object& samples) {
             const Ids ids = to_vector<int64_t>(samples);
             Array<float> result({ids.size(), self.dimension()});
             call_without_gil([&, out = result.mutable_data()] { self.write_vectors(ids, out); });
             return result;
           })
      .def("get_mean",
           [](const Core& self, int64_t identity) {
             Array<float> mean(static_cast<py::ssize_t>(self.dimension()));
             call_without_gil([&, out = mean.mutable_data()] { self.write_mean(identity, out); });
             return mean;
           })
      .def("add",
           [](Core& self, py::handle values, const py::tuple& columns) {
             call_without_gil([&, rows = borrow_vectors(values, self.dimension()),
                               records = to_records(columns)] { self.add(rows, records); });
           })
      .def(
          "move",
          [](Core& self, const py::object& samples, const py::object& identities, const py::object& by_user) {
            call_without_gil([&, ids = to_vector<int64_t>(samples),
                              identity_ids = to_vector<int64_t>(identities),
                              flags = to_vector<uint8_t>(by_user)] { self.move(ids, identity_ids, flags); });
          })
      .def("remove", [](Core& self, const py::object& samples) {
        call_without_gil([&, ids = to_vector<int64_t>(samples)] { self.remove(ids); });
      });
}

void bind_caches(py::class_<Core>& core) {
  core.def("load",
           [](Core& self, py::handle values, const py::tuple& columns, const py::bytes& saved) {
             return call_without_gil(
                 [&, rows = borrow_vectors(values, self.dimension()), records = to_records(columns),
                  bytes = std::string_view(saved)] { return self.load(rows, records, bytes); });
           })
      .def("get_fit_summary",
           [](const Core& self) {
             const auto normalization = call_without_gil([&] { return self.normalization(); });
             return py::make_tuple(normalization.mated_count, normalization.labelled_fraction);
           })
      .def("serialize_index",
           [](const Core& self) { return py::bytes(call_without_gil([&] { return self.save_index(); })); })
      .def("serialize_statistics",
           [](const Core& self) {
             return py::bytes(call_without_gil([&] { return self.save_statistics(); }));
           })
      .def("restore_statistics",
           [](Core& self, const py::bytes& saved) {
             return call_without_gil(
                 [&, bytes = std::string_view(saved)] { return self.restore_statistics(bytes); });
           })
      .def(
          "refit",
          [](Core& self, bool precompute) {
            auto [tokens, shortlists] = call_without_gil([&] { return self.refit(precompute); });
            const Array<float> array({shortlists.counts.size(), kTokenCount, kFeatureCount}, tokens.data());
            return py::make_tuple(array, std::move(shortlists));
          },
          "warm"_a = false);
}

void bind_queries(py::class_<Core>& core) {
  core.def("search",
           [](const Core& self, py::handle probe, size_t k) {
             const Vectors query = borrow_vectors(probe, self.dimension());
             if (query.count != 1) throw py::type_error("probe must be a single vector.");
             const auto result = call_without_gil([&] { return self.search(query.values, k); });
             Array<int64_t> ids(static_cast<py::ssize_t>(result.size()));
             Array<float> distances(static_cast<py::ssize_t>(result.size()));
             for (size_t i = 0; i < result.size(); ++i) {
               ids.mutable_data()[i] = result[i].sample;
               distances.mutable_data()[i] = result[i].distance;
             }
             return py::make_tuple(std::move(ids), std::move(distances));
           })
      .def(
          "write_tokens",
          [](const Core& self, py::handle probes, const Ids& excluded, py::handle tokens,
             const ProbeOptions* given) {
            const ProbeOptions& options = given ? *given : kDefaultOptions;
            const Vectors rows = borrow_vectors(probes, self.dimension());
            auto out = borrow_floats(tokens);
            const size_t count = options.count_probes(rows.count);
            if (static_cast<size_t>(out.size()) != count * kTokenCount * kFeatureCount)
              throw py::type_error("tokens must have shape (probes, token count, feature count).");
            return call_without_gil(
                [&, data = out.mutable_data()] { return self.write_tokens(rows, excluded, options, data); });
          },
          "probes"_a, "excluded"_a, "tokens"_a, "options"_a = nullptr)
      .def("compute_identity_tokens",
           [](const Core& self, const py::object& identities) {
             const Ids ids = to_vector<int64_t>(identities);
             Array<float> tokens({ids.size(), kTokenCount, kFeatureCount});
             Shortlists shortlists = call_without_gil(
                 [&, data = tokens.mutable_data()] { return self.write_identity_tokens(ids, data); });
             return py::make_tuple(tokens, std::move(shortlists));
           })
      .def(
          "build_neighbour_context",
          [](const Core& self, py::handle probes, const Ids& excluded, size_t k, const ProbeOptions* given) {
            const ProbeOptions& options = given ? *given : kDefaultOptions;
            if (k < 1 || k > kMaxNeighbours) throw py::value_error("k must be from 1 to 1024.");
            const Vectors rows = borrow_vectors(probes, self.dimension());
            const size_t count = options.count_probes(rows.count);
            Array<float> normalized_probes({count, self.dimension()}),
                neighbours({count, k, self.dimension()}), means({count, k, self.dimension()});
            Array<int64_t> codes({count, k});
            const NeighbourTensors out{k, normalized_probes.mutable_data(), neighbours.mutable_data(),
                                       means.mutable_data(), codes.mutable_data()};
            Shortlists shortlists =
                call_without_gil([&] { return self.write_neighbours(rows, excluded, options, out); });
            const py::dict tensors("probe"_a = normalized_probes, "neighbours"_a = neighbours,
                                   "means"_a = means, "codes"_a = codes);
            return py::make_tuple(tensors, std::move(shortlists));
          },
          "probes"_a, "excluded"_a, "k"_a, "options"_a = nullptr);
}

void bind_decisions(py::module_& module) {
  py::class_<Shortlists>(module, "Shortlists").def("get_identity_ids", [](const Shortlists& self) {
    Array<int64_t> identities({self.counts.size(), self.capacity});
    std::transform(self.candidates.begin(), self.candidates.end(), identities.mutable_data(),
                   [](const Candidate& candidate) { return candidate.identity; });
    return identities;
  });
  py::class_<DecisionBuilder>(module, "DecisionBuilder")
      .def(py::init<py::type, py::type, std::array<py::object, 3>>())
      .def("decide_probe",
           [](const DecisionBuilder& self, const Core& core, py::handle probe, const py::tuple& bound_call,
              double known_threshold, double new_threshold, const py::dict& names) {
             const Vectors rows = borrow_vectors(probe, core.dimension());
             auto tokens = borrow_floats(bound_call[0]);
             const auto outputs = borrow_floats(bound_call[1]);
             if (rows.count != 1 || tokens.size() != kTokenCount * kFeatureCount ||
                 outputs.size() != 2 * kTokenCount)
               throw py::type_error("probe, tokens and outputs must each have the size of one probe.");
             Shortlists shortlists = call_without_gil([&, data = tokens.mutable_data()] {
               return core.write_tokens(rows, {}, kDefaultOptions, data);
             });
             bound_call[2]();
             const size_t count = shortlists.counts[0];
             const DecisionOutcome outcome = decide_from_logits(outputs.data(), 2, shortlists[0], count,
                                                                {known_threshold, new_threshold, 0});
             return self.build(outcome, shortlists[0], count, names);
           })
      .def("build",
           [](const DecisionBuilder& self, const Shortlists& shortlists, py::handle outputs,
              double known_threshold, double new_threshold, double prior_logit, const py::dict& names) {
             // Each logit may be followed by a match score. Otherwise it is its own.
             const size_t logit_count = shortlists.capacity + 1;
             const auto array = borrow_floats(outputs);
             const size_t stride = array.ndim() == 3 ? 2 : 1;
             const Vectors rows{array.data(), shortlists.counts.size()};
             if (static_cast<size_t>(array.size()) != rows.count * logit_count * stride)
               throw py::type_error("logits must have one row for each probe.");
             py::list decisions(rows.count);
             std::vector<Candidate> ranked;
             for (size_t row = 0; row < rows.count; ++row) {
               ranked.assign(shortlists[row], shortlists[row] + shortlists.counts[row]);
               const DecisionOutcome outcome =
                   decide_from_logits(rows.values + row * logit_count * stride, stride, ranked.data(),
                                      ranked.size(), {known_threshold, new_threshold, prior_logit});
               decisions[row] = self.build(outcome, ranked.data(), ranked.size(), names);
             }
             return decisions;
           });
  py::class_<ProbeOptions>(module, "ProbeOptions")
      .def(py::init([](std::vector<size_t> group_sizes, std::vector<float> weights, Ids recordings,
                       Ids sources, bool match_unsure, Ids excluded_samples) {
             const auto pool = match_unsure ? CandidatePool::kUnsureSamples : CandidatePool::kIdentities;
             return ProbeOptions{std::move(group_sizes),
                                 std::move(weights),
                                 std::move(recordings),
                                 std::move(sources),
                                 pool,
                                 std::move(excluded_samples)};
           }),
           "group_sizes"_a = py::tuple(), "weights"_a = py::tuple(), "recordings"_a = py::tuple(),
           "sources"_a = py::tuple(), "match_unsure"_a = false, "excluded_samples"_a = py::tuple())
      .def_readonly("group_sizes", &ProbeOptions::group_sizes)
      .def_readonly("weights", &ProbeOptions::weights)
      .def_readonly("recordings", &ProbeOptions::recordings)
      .def_readonly("sources", &ProbeOptions::sources);
}

void bind_background(py::module_& module, py::class_<Core>& core) {
  constexpr size_t kStatisticCount = sizeof(BackgroundStatistics) / sizeof(float);
  module.attr("BACKGROUND_STATISTIC_COUNT") = kStatisticCount;
  py::class_<Background, std::shared_ptr<Background>>(module, "Background")
      .def(py::init([](py::handle centre, py::handle scatter_rows, py::handle values, bool is_same_site,
                       uint64_t checksum) {
        const auto dimension = static_cast<size_t>(borrow_floats(centre).size());
        const Vectors rows = borrow_vectors(scatter_rows, dimension),
                      flat = borrow_vectors(values, kStatisticCount);
        if (flat.count != 1) throw py::type_error("The statistics have the wrong shape.");
        BackgroundStatistics statistics;
        std::memcpy(static_cast<void*>(&statistics), flat.values, sizeof statistics);
        Scatter scatter(round_up(dimension, kFloatBlock));
        scatter.statistics = statistics.embeddings;
        std::copy_n(borrow_floats(centre).data(), dimension, scatter.centre.begin());
        scatter.rows.grow(rows.count);
        for (size_t row = 0; row < rows.count; ++row)
          std::copy_n(rows.values + row * dimension, dimension, scatter.rows[row]);
        return Background{std::make_shared<Metric>(std::move(scatter), dimension, nullptr, true),
                          statistics.normalization, is_same_site, checksum, dimension};
      }));
  core.def("set_background",
           [](Core& self, std::shared_ptr<Background> background) {
             call_without_gil([&] { self.set_background(std::move(background)); });
           })
      .def("fit_background", [](const Core& self) {
        const auto [scatter, normalization] = call_without_gil([&] { return self.fit_background(); });
        Array<float> rows({scatter.rows.rows(), self.dimension()}), values(py::ssize_t{kStatisticCount});
        for (size_t row = 0; row < scatter.rows.rows(); ++row)
          std::copy_n(scatter.rows[row], self.dimension(), rows.mutable_data() + row * self.dimension());
        const BackgroundStatistics statistics{scatter.statistics, normalization};
        std::memcpy(values.mutable_data(), &statistics, sizeof statistics);
        return py::make_tuple(Array<float>(static_cast<py::ssize_t>(self.dimension()), scatter.centre.data()),
                              rows, values, static_cast<size_t>(normalization.non_mated_count));
      });
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  module.attr("MIN_DIMENSION") = kMinDimension;
  module.attr("MAX_DIMENSION") = kMaxDimension;
  module.attr("MAX_NEIGHBOURS") = kMaxNeighbours;
  module.attr("TOKEN_COUNT") = kTokenCount;
  module.attr("FEATURE_COUNT") = kFeatureCount;
  py::list gallery_features;
  for (size_t feature = 0; feature < kFeatureCount; ++feature)
    if (is_gallery_feature(feature)) gallery_features.append(feature);
  module.attr("GALLERY_FEATURE_INDICES") = gallery_features;
  module.attr("TOKENS_VERSION") = kTokensVersion;
  py::register_exception<InvalidVector>(module, "UnusableVector", PyExc_ValueError);
  module.def("release_free_memory", release_free_memory);
  poses::bind(module);
  poses::bind_plausibility(module);
  GeneratorContext::bind(module);
  module.def("list_simd_variants", list_supported_kernels);
  module.def("get_simd_variant", [] { return get_kernels().name; });
  module.def("use_simd_variant", select_kernels);
  module.def("find_unusable_row", [](py::handle values, size_t dimension) -> std::optional<size_t> {
    const Vectors rows = borrow_vectors(values, dimension);
    for (size_t row = 0; row < rows.count; ++row)
      if (compute_inverse_norm(rows.values + row * dimension, dimension) == 0) return row;
    return std::nullopt;
  });
  bind_decisions(module);
  py::class_<Core> core(module, "Core");
  bind_storage(core);
  bind_caches(core);
  bind_queries(core);
  bind_background(module, core);
}

}  // namespace gaitsdk
