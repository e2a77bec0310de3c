// What `partita import` records in a model: docs/formats.md gives the format.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace partita::runtime {

struct PretrainedRecord {
  /// The key among the model's metadata.
  static constexpr const char *key = "partita.pretrained";

  /// One of the tensors that the hub's files hold in place of one of the model's.
  struct Part {
    std::string name;
    std::vector<int64_t> shape;
  };

  static PretrainedRecord parse(std::string_view text);

  /// The initializers that make up the model's saved state.
  std::vector<std::string> tensors;
  /// For those that the hub stores otherwise. The parts' elements, end to end, are the tensor's.
  std::map<std::string, std::vector<Part>> parts;
  /// The configuration, the tokenizer and so on, which are stored in Base64.
  std::map<std::string, std::string> files;
  /// The fingerprint of the tokenizer, if there is one.
  std::string tokenizer;
};

/// The tokens that a config.json gives under a key such as "pad_token_id".
std::vector<int64_t> tokensIn(const std::string &config, const std::string &key);

struct SpecialTokens {
  std::vector<int64_t> all;
  /// -1 if there is none.
  int64_t mask = -1;
};
/// From a tokenizer.json and its tokenizer_config.json.
SpecialTokens specialTokensIn(const std::string &tokenizer, const std::string &config);

} // namespace partita::runtime
