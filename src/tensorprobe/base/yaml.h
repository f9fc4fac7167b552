#pragma once

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe {

// A YAML file that a person has typed. Each scalar is a string, or null. Tags are never acted on.
Json read_yaml(const Path& path);

// A map of strings, as YAML.
std::string yaml_text(const Json::Object& pairs);

}  // namespace tensorprobe
