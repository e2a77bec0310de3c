// A model may come from anyone, so nothing of its record is taken on trust.
#include "PretrainedRecord.h"

#include "formats/Json.h"

namespace partita::runtime {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PretrainedRecord::Part, name, shape)

PretrainedRecord PretrainedRecord::parse(std::string_view text) try {
  const Json json = parseJson(text);
  if (json.at("version") != 1)
    throw badInput("it has version " + print(json["version"]) + ", not 1");
  const PretrainedRecord record{json.at("tensors"), json.value("parts", Json::object()),
                                json.at("files"), json.value("tokenizer", "")};
  // A name must stay within the folder that the file is written to.
  for (const auto &[name, contents] : record.files)
    if (name.empty() || name[0] == '.' || name.find('/') != std::string::npos)
      throw badInput("it is damaged at the file '" + name + "'");
  return record;
} catch (const Json::exception &) {
  throw badInput("it is damaged");
}

std::vector<int64_t> tokensIn(const std::string &config, const std::string &key) try {
  const Json all = parseJson(config), text = all.value("text_config", Json());
  const Json &value = (text.is_object() ? text : all).at(key);
  return value.is_array() ? value : Json::array({value});
} catch (const std::exception &) {
  return {};
}

SpecialTokens specialTokensIn(const std::string &tokenizer, const std::string &config) try {
  const Json added = parseJson(tokenizer).at("added_tokens");
  const Json mask = parseJson(config).value("mask_token", Json());
  SpecialTokens found;
  for (const Json &token : added) {
    if (token.at("special"))
      found.all.push_back(token.at("id"));
    if (token.at("content") == (mask.is_object() ? mask.at("content") : mask))
      found.mask = token.at("id");
  }
  return found;
} catch (const std::exception &) {
  return {};
}

} // namespace partita::runtime
