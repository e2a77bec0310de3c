// A node of a cluster file is a node of Hardware.json with some figures replaced, so one list of
// figures serves to read both, and to write the first.
#include "ClusterFile.h"

#include "Editable.h"

#include <charconv>
#include <cmath>
#include <regex>
#include <strings.h>

namespace partita {

using runtime::badInput, runtime::Fields, runtime::Json;

namespace {
/// No cluster may have more, which bounds what a slip of the finger can allocate.
constexpr int64_t mostDevices = int64_t{1} << 20;
constexpr double gibibyte = 1 << 30, mebibyte = 1 << 20, gigabit = 1e9 / 8, microsecond = 1e-6;

const Json &hardware() {
  static const Json table = Json::parse(
#include "Hardware.json.inc"
  );
  return table;
}

/// The figures that were fitted to measured calls, which presets start from.
const Json &measured() {
  static const Json table = Json::parse(
#include "Measured.json.inc"
  );
  return table;
}

enum class Range : uint8_t { Positive, FromZero, Count };

/// Calls `visit(key, figure, unit, range)` for each figure that a file may give.
void forEachFigure(Device &device, const auto &visit) {
  using enum Range;
  visit("memory_gib", device.memoryBytes, gibibyte, Positive);
  visit("reserved_gib", device.reservedBytes, gibibyte, FromZero);
  visit("communicator_gib", device.communicatorBytes, gibibyte, FromZero);
  visit("fp32_tflops", device.fp32Flops, 1e12, Positive);
  visit("fp16_tflops", device.fp16Flops, 1e12, Positive);
  visit("bf16_tflops", device.bf16Flops, 1e12, Positive);
  visit("fp8_tflops", device.fp8Flops, 1e12, FromZero);
  visit("peak_tflops", device.peakHalfFlops, 1e12, FromZero);
  visit("scalar_tops", device.scalarOperations, 1e12, Positive);
  visit("speed_deviation", device.speedDeviation, 1, FromZero);
  visit("attention_efficiency", device.attentionEfficiency, 1, Positive);
  visit("attention_backward_ratio", device.attentionBackwardRatio, 1, Positive);
  visit("attention_softmax_depth", device.attentionSoftmaxDepth, 1, FromZero);
  visit("attention_overhead_keys", device.attentionOverheadKeys, 1, FromZero);
  visit("attention_score_bytes", device.attentionScoreBytes, 1, FromZero);
  visit("mma_efficiency", device.mmaEfficiency, 1, Positive);
  visit("memory_gbyte", device.memoryBandwidth, 1e9, Positive);
  visit("matmul_bandwidth_ratio", device.matmulBandwidthRatio, 1, Positive);
  visit("cache_mib", device.cacheBytes, mebibyte, FromZero);
  visit("cache_gbyte", device.cacheBandwidth, 1e9, Positive);
  visit("launch_us", device.launchSeconds, microsecond, FromZero);
  visit("host_memory_gib", device.hostBytes, gibibyte, FromZero);
  visit("host_memory_gbyte", device.hostBandwidth, 1e9, Positive);
  visit("host_link_gbyte", device.hostLinkBandwidth, 1e9, Positive);
  visit("disk_gbyte", device.diskBandwidth, 1e9, Positive);
  visit("processors", device.processors, 1, Count);
  visit("tile_rows", device.tileRows, 1, Count);
  visit("tile_columns", device.tileColumns, 1, Count);
  visit("tile_overhead_depth", device.tileOverheadDepth, 1, FromZero);
  visit("tile_reuse", device.tileReuse, 1, FromZero);
}

/// Files give line rates, of which protocols leave a share.
void forEachFigure(Node &node, const auto &visit) {
  using enum Range;
  const double link = gigabit * hardware()["links"]["link_efficiency"].get<double>();
  const double network = gigabit * hardware()["links"]["network_efficiency"].get<double>();
  visit("devices", node.devices, 1, Count);
  visit("link_gbit", node.link.bandwidth, link, Positive);
  visit("link_latency_us", node.link.latency, microsecond, FromZero);
  visit("network_gbit", node.network.bandwidth, network, Positive);
  visit("network_latency_us", node.network.latency, microsecond, FromZero);
  visit("adapter_gbit", node.adapterBandwidth, network, Positive);
  visit("transfer_start_us", node.transferStartSeconds, microsecond, FromZero);
}

auto readerOf(Fields &fields) {
  return [&fields]<class Number>(const char *key, Number &figure, double unit, Range range) {
    // Wide enough for any hardware, and narrow enough that no product of figures overflows.
    constexpr double least = 1e-6, most = 1e9;
    const Json *value = fields.take(key);
    if (!value)
      return;
    const double given = value->is_number() ? value->get<double>() : -1;
    if (range == Range::Count && (given < 1 || given > mostDevices || given != std::floor(given)))
      return fields.complain(key, std::format("a whole number from 1 to {}", mostDevices));
    if (given > most || given < (range == Range::FromZero ? 0 : least))
      return fields.complain(key, range == Range::FromZero ? "a number from 0 to 1e9"
                                                           : "a positive number up to 1e9");
    figure = static_cast<Number>(given * unit);
  };
}

void readDevice(const Json &object, const std::string &path, Device &device) {
  Fields fields(object, path);
  fields.take("like");
  fields.read("name", device.name, "a string");
  forEachFigure(device, readerOf(fields));
  if (device.isGpu) {
    constexpr double oldestCapability = 7;
    double capability = static_cast<double>(device.capability) / 10;
    readerOf(fields)("compute_capability", capability, 1, Range::Positive);
    device.capability = std::llround(capability * 10);
    if (capability < oldestCapability)
      fields.complain("compute_capability", "7.0 or more");
  }
  if (device.usableBytes() <= 0)
    fields.complain("memory_gib", "more than reserved_gib");
  device.cacheBandwidth = std::max(device.cacheBandwidth, device.memoryBandwidth);
  fields.finish();
}

Curve readCurve(Fields &fields, const std::string &key) {
  constexpr const char *expected = "a list of [bytes, seconds], by rising bytes";
  std::vector<std::array<double, 2>> pairs;
  fields.read(key, pairs, expected);
  if (pairs.empty())
    fields.complain(key, expected);
  Curve curve;
  for (double before = 0; const auto [bytes, seconds] : pairs) {
    if (bytes <= std::exchange(before, bytes) || seconds <= 0 || std::isinf(bytes * seconds))
      fields.complain(key, expected);
    curve.points.push_back({bytes, seconds});
  }
  return curve;
}

Curves readCurves(const Json &object, const std::string &path) {
  Fields fields(object, path + ".");
  Curves curves;
  for (const auto &item : object.items()) {
    const std::string &key = item.key();
    int64_t devices = 0;
    std::from_chars(key.data(), key.data() + key.size(), devices);
    if (devices < 2 || std::to_string(devices) != key)
      throw badInput(std::format("{} has the key '{}'", path, key),
                     "each key is a number of devices, from 2 on");
    curves[devices] = readCurve(fields, key);
  }
  fields.finish();
  return curves;
}

/// A kind has one curve, for all the node's devices, or one for each of several numbers of them.
void readTransfers(const Json &object, const std::string &path, Node &node) {
  Fields fields(object, path);
  node.transfers.clear();
  for (const char *kind : {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send"}) {
    const Json *given = fields.take(kind);
    if (given && given->is_object() && !given->empty())
      node.transfers[kind] = readCurves(*given, path + kind);
    else if (given)
      node.transfers[kind][node.devices] = readCurve(fields, kind);
  }
  fields.finish();
}

/// Appends the nodes of one entry.
void readNodes(const Json &entry, const std::string &path, Cluster &cluster) {
  Fields fields(entry, path + ".");
  const Json *device = fields.take("device");
  const Json *name = device && device->contains("like") ? &(*device)["like"] : device;
  if (!name || !name->is_string())
    throw badInput(path + ".device must be a preset's name, or an object that has one in 'like'",
                   R"(a node is an object such as {"device": "A100-80GB", "devices": 8})");
  Node node = presetNode(*name);
  if (device->is_object())
    readDevice(*device, path + ".device.", node.device);

  int64_t count = 1;
  readerOf(fields)("count", count, 1, Range::Count);
  const Node preset = node;
  forEachFigure(node, readerOf(fields));
  // The preset's curves were measured on the preset's links.
  if (node.link != preset.link || node.transferStartSeconds != preset.transferStartSeconds)
    node.transfers.clear();
  if (const Json *transfers = fields.take("transfers"); transfers && transfers->is_object())
    readTransfers(*transfers, path + ".transfers.", node);
  else if (transfers)
    fields.complain("transfers", "an object");
  fields.finish();
  if (cluster.deviceCount() + count * node.devices > mostDevices)
    throw badInput(std::format("{} brings the cluster to more than {} devices", path, mostDevices));
  if (!cluster.nodes.empty() && cluster.hasGpus() != node.device.isGpu)
    throw badInput(path + " mixes GPUs and CPUs", "a program has one target: leave one kind out");
  cluster.nodes.insert(cluster.nodes.end(), count, node);
}

Cluster described(Cluster cluster) {
  nlohmann::ordered_map<std::string, int64_t> counts;
  for (const Node &node : cluster.nodes)
    counts[node.device.name] += node.devices;
  for (const auto &[name, count] : counts)
    cluster.description +=
        std::format("{}{} x {}", cluster.description.empty() ? "" : " and ", count, name);
  return cluster;
}

/// More digits would only record noise.
double rounded(double value) { return std::stod(std::format("{:.4g}", value)); }

template <class Owner> void writeChanges(Owner own, Owner preset, nlohmann::ordered_json &object) {
  std::map<std::string, double> usual;
  forEachFigure(preset,
                [&](const char *key, double figure, double, Range) { usual[key] = figure; });
  forEachFigure(own, [&](const char *key, double figure, double unit, Range range) {
    if (range == Range::Count)
      object[key] = std::llround(figure);
    else if (figure != usual[key])
      object[key] = rounded(figure / unit);
  });
}
} // namespace

std::vector<std::string> presetNames() {
  std::vector<std::string> names;
  for (const auto &preset : hardware()["presets"].items())
    names.push_back(preset.key());
  return names;
}

Node presetNode(const std::string &device) {
  for (const auto &[name, own] : hardware()["presets"].items()) {
    if (strcasecmp(name.c_str(), runtime::trimmed(device).c_str()) != 0)
      continue;
    const std::string base = own.value("like", name);
    Json preset = measured().value(measured().contains(name) ? name : base, Json::object());
    preset.merge_patch(hardware()["presets"][base]);
    preset.merge_patch(own);
    Node node{{name, preset["gpu"]}};
    readDevice(preset["device"], "", node.device);
    readTransfers(preset.value("transfers", Json::object()), "", node);
    Fields fields(preset["node"], "");
    forEachFigure(node, readerOf(fields));
    fields.finish();
    node.link.interference = hardware()["links"]["link_interference"];
    node.network.interference = hardware()["links"]["network_interference"];
    return node;
  }
  throw badInput("'" + device + "' is not a known device",
                 "the presets are " + runtime::listOf(presetNames()));
}

Cluster presetCluster(int64_t devices, const std::string &device) {
  const Node node = presetNode(device);
  if (devices < 1 || devices > mostDevices)
    throw badInput(std::format("the number of devices must be from 1 to {}", mostDevices));
  Cluster cluster;
  cluster.nodes.assign((devices + node.devices - 1) / node.devices, node);
  cluster.nodes.back().devices -= cluster.deviceCount() - devices;
  return described(std::move(cluster));
}

Cluster parseCluster(const std::string &bytes) {
  const Json file = runtime::parseJson(runtime::asUtf8(bytes));
  Fields fields(file, "cluster", "calibrate");
  Cluster cluster;
  fields.read("calibrated", cluster.calibrated, "true or false");
  if (const Json *nodes = fields.take("nodes"); !nodes || !nodes->is_array() || nodes->empty())
    fields.complain("nodes", "a list of at least one node");
  fields.finish();
  for (const auto &[index, entry] : file["nodes"].items())
    readNodes(entry, "nodes[" + index + "]", cluster);
  return described(std::move(cluster));
}

std::string printCalibratedCluster(const Node &node, int64_t count) {
  const Node preset = presetNode(node.device.name);
  nlohmann::ordered_json file{{"format", "partita-cluster"}, {"version", 1}, {"calibrated", true}};
  auto &entry = file["nodes"][0] = {{"count", count}, {"device", {{"like", preset.device.name}}}};
  writeChanges(node.device, preset.device, entry["device"]);
  if (node.device.capability != preset.device.capability)
    entry["device"]["compute_capability"] = static_cast<double>(node.device.capability) / 10;
  writeChanges(node, preset, entry);
  for (const auto &[kind, curves] : node.transfers)
    for (const auto &[devices, curve] : curves) {
      auto &all = entry["transfers"][kind];
      auto &points =
          curves.size() == 1 && devices == node.devices ? all : all[std::to_string(devices)];
      for (const auto [bytes, seconds] : curve.points)
        points.push_back({std::llround(bytes), rounded(seconds)});
    }
  // A point of a curve reads best on one line.
  return std::regex_replace(file.dump(2), std::regex(R"(\[\s+(\d+),\s+(\S+)\s+\])"), "[$1, $2]") +
         "\n";
}

} // namespace partita
