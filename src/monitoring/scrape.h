// Metrics that are read when they are asked for. Only files of this folder include it.

#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <string>

namespace embank {

// The samples of one scrape. Building them afresh leaves nothing behind of a dropped table.
class Scrape {
 public:
  template <typename Number>
  void Gauge(const std::string& name, const std::string& help, const prometheus::Labels& labels,
             Number value) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(labels).Set(
        static_cast<double>(value));
  }

  template <typename Number>
  void Counter(const std::string& name, const std::string& help, const prometheus::Labels& labels,
               Number value) {
    prometheus::BuildCounter().Name(name).Help(help).Register(registry_).Add(labels).Increment(
        static_cast<double>(value));
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  prometheus::Registry registry_;
};

}  // namespace embank
