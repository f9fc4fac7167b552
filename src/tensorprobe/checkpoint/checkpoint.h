#pragma once

#include "tensorprobe/checkpoint/weight.h"

namespace tensorprobe::checkpoint {

// Two ranks' copies of what should be one tensor. `first` has the weight's name.
struct Replica {
  Weight first;
  Weight second;
  std::string places;       // "mp_rank_00 and mp_rank_01".
  bool is_assumed = false;  // Nothing says that it is not cut among the ranks instead.
};

// What a checkpoint's headers say. No element has been read.
struct Checkpoint {
  Path path;
  std::string format;  // For people: "safetensors in 3 files".
  bool is_megatron = false;
  bool is_mindspore = false;
  Weights weights;
  std::vector<Replica> replicas;
  std::vector<std::string> left_out;  // The names of the tensors of training state.
  std::string model_keys;  // What its model was under, such as "state_dict.", if anything.
  // Each is the loss of tensors whose names are not known.
  std::vector<std::string> problems;
  std::vector<std::string> notes;
};

}  // namespace tensorprobe::checkpoint
