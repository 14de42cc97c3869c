#pragma once

#include <stdexcept>

namespace stockcas {

// Selling answers with an Outcome. These are thrown by constructors, by look-ups and by the admin
// functions. Misuse throws std::invalid_argument (a bad id or quantity) or std::logic_error.

/// The base of the errors below. Messages are one line, and never hold a password.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option, address, table or schema cannot be used. Nothing was changed.
class ConfigError : public Error {
 public:
  using Error::Error;
};

/// A server could not be reached, or did not answer in time.
class UnavailableError : public Error {
 public:
  using Error::Error;
};

/// A commit got no answer. Repeating the call is safe, and settles it.
class InDoubtError : public Error {
 public:
  using Error::Error;
};

}  // namespace stockcas
