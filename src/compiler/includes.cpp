#include "compiler/includes.hpp"

#include <algorithm>
#include <cctype>
#include <deque>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>

#include "base/file.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "code/image.hpp"
#include "compiler/toolkit.hpp"
#include "platform/file_system.hpp"

namespace tenure::detail {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kMostExpansions = 1024;  // The limit applies to each directive.

bool in_word(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '$'; }

// Returns the text without its leading blanks and closed comments.
std::string_view skip_blanks(std::string_view text) {
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\f\v"), text.size()));
    const std::size_t end = text.starts_with("/*") ? text.find("*/", 2) : kNone;
    if (end == kNone) return text;
    text.remove_prefix(end + 2);
  }
}

std::string_view first_word(std::string_view text) {
  return text.substr(0, std::ranges::find_if_not(text, in_word) - text.begin());
}

// Returns x for a text that starts with "x" or <x>, and an empty view for any other text.
std::string_view header_name(std::string_view text) {
  if (!text.starts_with('"') && !text.starts_with('<')) return {};
  const std::size_t end = text.find(text[0] == '"' ? '"' : '>', 1);
  return end == kNone ? "" : text.substr(1, end - 1);
}

// Returns a macro's text without a comment or blanks at its end.
std::string_view without_comment(std::string_view text) {
  const std::size_t from = header_name(text).size();
  text = text.substr(0, std::min(text.find("//", from), text.find("/*", from)));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

// Converts every kind of line end to LF, and joins continued lines.
std::string spliced(std::string_view text) {
  std::string result;
  for (std::size_t end = 0; (end = text.find_first_of("\r\n")) != kNone;) {
    const std::string_view line = text.substr(0, text.substr(0, end).find_last_not_of(" \t") + 1);
    result += line.ends_with('\\') ? std::string(line.substr(0, line.size() - 1)) : cat(line, "\n");
    text.remove_prefix(end + (text.substr(end).starts_with("\r\n") ? 2 : 1));
  }
  return cat(result, text, "\n");
}

class Scanner {
 public:
  explicit Scanner(const Source& source) : folders_(source.options.include_path) {
    const ProgramOptions& options = source.options;
    const std::string source_folder = folder_of(options.name);
    folders_.insert(folders_.end(), {source_folder, "."});
    for (std::string macro : options.define_macro) {
      if (const std::size_t equals = macro.find('='); equals != kNone) macro[equals] = ' ';
      define(macro);
    }
    for (const std::string& name : options.pre_include) look_for(name, source_folder);
    scan(source.text, source_folder);
  }

  Includes finish() {
    // A computed name may lead to a file that defines more macros.
    do {
      for (; !unread_.empty(); unread_.pop_front()) read(unread_.front());
      for (const auto& [operand, folder] : computed_) expand(operand, folder);
    } while (!unread_.empty());
    Includes result{contents_.digest(), times_.digest(), unresolved_};
    for (const auto& [name, paths] : paths_by_name_) add_substitute(result, name, paths);
    return result;
  }

 private:
  struct Macro {
    std::set<std::string> texts;
    bool has_parameters = false;
  };

  struct File {
    std::string path;  // The first path by which the file was found.
    std::string digest;
    std::optional<std::string> text;  // This is set only if the file has a byte-order mark.
  };

  void look_for(std::string_view name, const std::string& beside) {
    if (name.empty()) return;
    const auto consider = [&](const std::string& path) {
      paths_by_name_[std::string(name)].insert(path);
      if (files_by_path_.emplace(path, nullptr).second) unread_.push_back(path);
    };
    if (name.starts_with('/')) return consider(std::string(name));
    consider(cat(beside, "/", name));
    for (const std::string& folder : folders_) consider(cat(folder, "/", name));
  }

  void read(const std::string& path) {
    const auto status = file_status(path);
    if (!status || !status->is_regular) return;
    const FileStatus folder = file_status(folder_of(path)).value_or(FileStatus{});
    // Headers that include each other by way of ".." have endlessly many paths.
    File& file = files_[cat(folder.device, " ", folder.inode, " ", path.substr(path.rfind('/')))];
    files_by_path_[path] = &file;
    if (file.path.empty()) {
      file.path = path;
      try {
        const std::string bytes = read_file(path);
        file.digest = Sha256().add(bytes).digest();
        const std::string text = as_text(bytes);
        if (!text.starts_with(bytes.substr(0, 3))) file.text = text;
        scan(text, folder_of(path));
      } catch (const std::system_error&) {
        unresolved_ = path;
      }
    }
    contents_.add_field(path).add_field(file.digest);
    times_.add_field(cat(status->inode, " ", status->changed.seconds, " ", status->changed.nanoseconds));
  }

  // The text goes under the file's whole path, so that its own includes are looked for beside it.
  void add_substitute(Includes& result, const std::string& name, const std::set<std::string>& paths) const {
    std::set<const File*> found;
    for (const std::string& path : paths) found.insert(files_by_path_.at(path));
    found.erase(nullptr);
    for (const File* file : found) {
      if (!file->text) continue;
      if (found.size() > 1) {
        result.without_substitute = file->path;
        return;
      }
      const std::string whole = std::filesystem::absolute(file->path);
      result.substitutes.try_emplace(name, cat("#include \"", whole, "\"\n"));
      result.substitutes[whole] = *file->text;
    }
  }

  // Each line is read as if none before it had opened a comment or a string.
  void scan(std::string_view source, const std::string& folder) {
    const std::string text = spliced(source);
    for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(rest.find('\n') + 1)) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      scan_line(line, folder);
      if (const std::size_t end = line.find("*/"); end != kNone) scan_line(line.substr(end + 2), folder);
    }
  }

  void scan_line(std::string_view line, const std::string& folder) {
    line = skip_blanks(line);
    if (!line.starts_with('#') && !line.starts_with("%:")) return;
    line = skip_blanks(line.substr(line[0] == '#' ? 1 : 2));
    const std::string_view directive = first_word(line);
    const std::string_view operand = skip_blanks(line.substr(directive.size()));
    if (directive.starts_with("include") || directive == "embed" || directive == "import") {
      if (operand.starts_with("/*")) unresolved_ = line;
      return follow(operand, folder);
    }
    if (directive == "define") define(operand);
    // A header may also be named in __has_include(<x>), or in a macro that stands for that.
    for (std::size_t at = 0; (at = operand.find('(', at)) != kNone;) {
      const std::string_view argument = skip_blanks(operand.substr(++at));
      if (operand.substr(0, at).ends_with("__has_include("))
        follow(argument.substr(0, argument.find(')')), folder);
      look_for(header_name(argument), folder);
    }
  }

  void follow(std::string_view operand, const std::string& folder) {
    if (const std::string_view name = header_name(operand); !name.empty()) return look_for(name, folder);
    computed_.emplace(without_comment(operand), folder);
  }

  void define(std::string_view text) {
    const std::string_view name = first_word(text);
    Macro& macro = macros_[std::string(name)];
    text.remove_prefix(name.size());
    if (text.starts_with('(')) {
      macro.has_parameters = true;
    } else {
      macro.texts.emplace(without_comment(skip_blanks(text)));
    }
  }

  // Looks for every header name that `operand` may expand to, with each of its macros replaced or not.
  void expand(const std::string& operand, const std::string& folder) {
    std::set<std::string> seen{operand};
    for (std::deque<std::string> texts{operand}; !texts.empty(); texts.pop_front()) {
      const std::string_view text = texts.front();
      look_for(header_name(skip_blanks(text)), folder);
      for (std::size_t at = 0; at < text.size() && !text.starts_with('"');) {
        const std::string_view word = first_word(text.substr(at));
        const auto macro = macros_.find(word);
        if (macro != macros_.end() && !word.empty()) {
          if ((macro->second.has_parameters && text.find('(') != kNone) || seen.size() > kMostExpansions) {
            unresolved_ = operand;
            return;
          }
          for (const std::string& replacement : macro->second.texts) {
            std::string next = cat(text.substr(0, at), replacement, text.substr(at + word.size()));
            if (seen.insert(next).second) texts.push_back(std::move(next));
          }
        }
        at += std::max<std::size_t>(word.size(), 1);
      }
      if (text.find("##") != kNone) unresolved_ = operand;
    }
  }

  std::vector<std::string> folders_;
  std::map<std::string, std::set<std::string>> paths_by_name_;
  std::map<std::string, const File*> files_by_path_;  // A path with no file maps to null.
  std::deque<std::string> unread_;
  std::map<std::string, File> files_;  // The key is the folder's identity and the file's name.
  std::map<std::string, Macro, std::less<>> macros_;
  std::set<std::pair<std::string, std::string>> computed_;  // Each is an operand and its file's folder.
  Sha256 contents_;
  Sha256 times_;
  std::string unresolved_;
};

}  // namespace

Includes find_includes(const Source& source) { return Scanner(source).finish(); }

}  // namespace tenure::detail
