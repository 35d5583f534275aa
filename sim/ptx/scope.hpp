// What names mean while a module is read.
#pragma once

#include <unordered_map>

#include "ptx/program.hpp"

namespace sim::ptx {

struct Symbol {
  enum Kind : std::uint8_t { reg, variable, shared, local, parameter, function, labels, prototype, external };
  Kind kind = reg;
  Type type;
  // A register's row, the offset of a local or a parameter, or an index into the table of its kind.
  std::uint32_t index = 0;
  std::uint32_t size = 0;  // Bytes of a local or a parameter; entries of a list of labels.
};

enum class Linkage : std::uint8_t { internal, external, visible, weak };

class Scopes {
 public:
  Scopes(Program& program, bool linked) : program_(program), scopes_(1), linked_(linked) {}

  Program& program() { return program_; }
  Function& function() { return program_.functions[function_]; }
  bool at_top() const { return scopes_.size() == 1; }

  // Forgets all but the names that modules share.
  void enter_module() { scopes_.assign(1, {}); }
  // Whether modules share a name that is declared so.
  bool is_linked(Linkage linkage) const { return linked_ && linkage != Linkage::internal; }
  // Declares a name that they do. It stands for `symbol` only if it is new to them all.
  Symbol declare_linked(std::string_view name, Symbol symbol);

  void enter_function(std::uint32_t index);
  void open(std::uint32_t line);
  void close();
  // Closes every scope of the function, whatever labels are still unknown.
  void abandon_function() { scopes_.resize(1); }

  void declare(std::string_view name, Symbol symbol, std::uint32_t line);
  // `count` is the n of `%r<n>`. A register takes room only once it is used.
  void declare_registers(std::string_view name, Type type, std::optional<std::uint64_t> count,
                         std::uint32_t line);
  std::optional<Symbol> find(std::string_view name);
  // Room in the function's frame, until the innermost scope closes.
  Slot allocate_local(std::size_t size, std::size_t alignment, std::uint32_t line);

  void define_label(std::string_view name, std::uint32_t line);
  // An index into Function::labels, which is filled in when the label's scope closes.
  std::uint32_t use_label(std::string_view name, std::uint32_t line);

  Operand constant(Word value);
  // The function's n-th register for values that last one statement.
  Operand temporary(std::size_t n);

 private:
  struct Registers {
    Type type;
    std::uint64_t count = 0;
  };
  struct LabelUse {
    std::string_view name;
    std::uint32_t index = 0;
    std::uint32_t line = 0;
  };
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, Registers> ranges;
    std::unordered_map<std::string_view, std::uint32_t> labels;
    std::vector<LabelUse> uses;
    std::size_t frame_bytes = 0;
  };

  Symbol new_register(Type type);

  Program& program_;
  std::uint32_t function_ = 0;
  std::vector<Scope> scopes_;  // The module's comes first.
  const bool linked_;
  std::unordered_map<std::string_view, Symbol> linked_names_;
  std::vector<Operand> temporaries_;
  std::unordered_map<Word, Operand> constants_;
};

}  // namespace sim::ptx
