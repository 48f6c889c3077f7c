// What the driver asks of the engine.
#pragma once

#include <cstdio>

#include "faults.h"

namespace halo {

// A job is a sequence of integers and of strings, each written as its length, a colon and its bytes.
class Job {
 public:
  explicit Job(const char* path) : file_(std::fopen(path, "rb")) {}

  int64_t number() {
    int64_t value;
    if (!file_ || std::fscanf(file_, "%ld", &value) != 1)
      fault(Fault::Internal, {}, "The engine cannot read its job");
    return value;
  }

  std::string string() {
    std::string bytes(number() + 1, '\0');
    if (std::fread(bytes.data(), 1, bytes.size(), file_) != bytes.size())
      fault(Fault::Internal, {}, "The job is cut short");
    return bytes.substr(1);
  }

 private:
  std::FILE* file_;
};

// The bytes to pass for `parameter`. Faults if the next argument of the job does not suit it.
std::string read_argument(Job&, const Parameter& parameter);

}  // namespace halo
