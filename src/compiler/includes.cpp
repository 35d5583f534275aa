#include "compiler/includes.hpp"

#include <algorithm>
#include <cctype>
#include <deque>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include "base/file.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"
#include "code/image.hpp"
#include "compiler/cuda_headers.hpp"
#include "compiler/toolkit.hpp"
#include "platform/file_system.hpp"

namespace tenure::detail {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kMostExpansions = 1024;  // The limit applies to each directive.
constexpr std::string_view kBlanks{" \t\f\v\r\n\0", 7};

bool in_word(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '$' || c >= 0x80; }

// Returns the text without its leading blanks and closed comments.
std::string_view skip_blanks(std::string_view text) {
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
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

std::string_view without_last_blanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// Returns a macro's text without a comment or blanks at its end.
std::string_view without_comment(std::string_view text) {
  const std::size_t from = header_name(text).size();
  return without_last_blanks(text.substr(0, std::min(text.find("//", from), text.find("/*", from))));
}

// Joins continued lines, and ends every line with an LF alone.
std::string spliced(std::string_view text, bool allows_blanks_after_backslash) {
  std::string result;
  for (std::size_t end = 0; (end = text.find('\n')) != kNone; text.remove_prefix(end + 1)) {
    std::string_view line = text.substr(0, end);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (allows_blanks_after_backslash) line = without_last_blanks(line);
    result += line.substr(0, line.size() - (line.ends_with('\\') ? 1 : 0));
    if (!line.ends_with('\\')) result += '\n';
  }
  return cat(result, text, "\n");
}

// Returns the first line with a blank for each /* comment */, which may go on over more lines.
std::string line_without_comments(std::string_view text) {
  std::string line;
  for (std::size_t at = 0; at < text.size() && text[at] != '\n' && text.substr(at, 2) != "//";) {
    std::size_t end = at + 1;
    if (text.substr(at, 2) == "/*") {
      end = std::min(text.find("*/", at + 2), text.size() - 2) + 2;
      line += ' ';
    } else {
      if (text[at] == '"') end = std::min(text.find_first_of("\"\n", end), text.size() - 1) + 1;
      line += text.substr(at, end - at);
      if (line.ends_with('\n')) break;
    }
    at = end;
  }
  return line;
}

// NVRTC has trigraphs before C++17. These two can make a directive or continue one.
bool may_have_trigraphs(std::string_view text, const ProgramOptions& options) {
  const bool is_modern =
      options.std.empty() || options.std.find("++17") != kNone || options.std.find("++2") != kNone;
  return !is_modern && (text.find("?\?=") != kNone || text.find("?\?/") != kNone);
}

class Scanner {
 public:
  Scanner(const Source& source, const CudaHeaders& cuda) : options_(source.options), cuda_(cuda) {
    // NVRTC drops the blanks at the end of each option.
    for (const std::string& folder : options_.include_path) {
      const std::string trimmed(without_last_blanks(folder));
      if (!is_cuda_folder(trimmed)) include_path_.push_back(trimmed);
    }
    const std::string source_folder = folder_of(options_.name);
    folders_ = include_path_;
    folders_.insert(folders_.end(), {source_folder, "."});
    for (std::string macro : options_.define_macro) {
      if (const std::size_t equals = macro.find('='); equals != kNone) macro[equals] = ' ';
      define(skip_blanks(macro));
    }
    for (const std::string& name : options_.pre_include) look_for(without_last_blanks(name), source_folder);
    scan(source.text, source_folder);
  }

  Includes finish() {
    // A computed name may lead to a file that defines more macros.
    do {
      for (; !unread_.empty(); unread_.pop_front()) read(unread_.front());
      for (const auto& [operand, folder] : computed_) expand(operand, folder);
      if (uses_cuda_) follow_cuda_headers();
      for (const std::string& folder : probing_folders_) look_for_macro_texts(folder);
    } while (!unread_.empty());
    if (uses_cuda_) contents_.add_field(cuda_.digest);
    Includes result{.contents = contents_.digest(),
                    .times = times_.digest(),
                    .unresolved = unresolved_,
                    .with_cr_line_ends = with_cr_line_ends_};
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

  bool is_cuda_folder(const std::string& folder) const {
    std::error_code error;
    return std::ranges::any_of(cuda_.folders, [&](const std::string& known) {
      return std::filesystem::equivalent(folder, known, error);
    });
  }

  void consider(std::string_view name, const std::string& path) {
    paths_by_name_[std::string(name)].insert(path);
    if (files_by_path_.emplace(path, nullptr).second) unread_.push_back(path);
  }

  // `may_skip` is for #include_next, which may pass over a file of that name.
  void look_for(std::string_view name, const std::string& beside, bool may_skip = false) {
    if (name.empty()) return;
    if (name.starts_with('/')) return consider(name, std::string(name));
    consider(name, cat(beside, "/", name));
    for (const std::string& folder : folders_) consider(name, cat(folder, "/", name));
    const std::string plain = std::filesystem::path(name).lexically_normal();
    const auto has_it = [&](const std::string& folder) { return is_readable(cat(folder, "/", name)); };
    if (cuda_.names.contains(plain) && (may_skip || std::ranges::none_of(include_path_, has_it)))
      uses_cuda_ = true;
    // A name that leaves CUDA's folders, or starts in their subfolder of CCCL, is an ordinary file's.
    if (!plain.starts_with("../") && !plain.starts_with("cccl/")) return;
    for (const std::string& folder : cuda_.folders) consider(name, cat(folder, "/", name));
  }

  // CUDA's headers include each other by name, and get the user's file where there is one of that name. They
  // also include what some macros name.
  void follow_cuda_headers() {
    if (std::exchange(has_followed_cuda_, true)) return;
    probing_folders_.insert(".");
    for (const std::string& folder : include_path_) {
      for (auto name = cuda_.names.begin(); name != cuda_.names.end();) {
        const std::string path = cat(folder, "/", *name);
        const bool exists = is_readable(path);
        if (exists && !name->ends_with('/')) consider(*name, path);
        // The names within a folder sort right after it, and '0' is the character after '/'.
        name = exists || !name->ends_with('/')
                   ? std::next(name)
                   : cuda_.names.lower_bound(name->substr(0, name->size() - 1) + "0");
      }
    }
  }

  void look_for_macro_texts(const std::string& folder) {
    for (const auto& [name, macro] : macros_) {
      for (const std::string& text : macro.texts) look_for(header_name(text), folder);
    }
  }

  void read(const std::string& path) {
    const auto status = file_status(path);
    if (!status) return;
    if (!status->is_regular) {
      // A pipe or a device may give other bytes each time.
      if (std::error_code error; !std::filesystem::is_directory(path, error)) unresolved_ = path;
      return;
    }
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
        if (has_cr_line_ends(text) && text.find('\0') == kNone) with_cr_line_ends_ = path;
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

  // Compilers differ on whether a backslash that blanks follow continues its line, so both readings count.
  void scan(std::string_view source, const std::string& folder) {
    if (may_have_trigraphs(source, options_)) unresolved_ = "a header that a trigraph may name";
    const std::string strict = spliced(source, false);
    scan_lines(strict, folder);
    if (strict.find("\\ ") != kNone || strict.find("\\\t") != kNone || strict.find("\\\r") != kNone)
      scan_lines(spliced(source, true), folder);
  }

  // Each line is read both as if none before it had opened a comment, and as if one had.
  void scan_lines(std::string_view text, const std::string& folder) {
    for (; !text.empty(); text.remove_prefix(text.find('\n') + 1)) {
      const std::string_view line = text.substr(0, text.find('\n'));
      scan_line(line, text, folder);
      if (const std::size_t end = line.find("*/"); end != kNone)
        scan_line(line.substr(end + 2), text.substr(end + 2), folder);
    }
  }

  // `rest` starts with the line, and goes on to the end of the file.
  void scan_line(std::string_view line, std::string_view rest, const std::string& folder) {
    const std::string_view start = skip_blanks(line);
    if (!start.starts_with('#') && !start.starts_with("%:")) return;
    const std::size_t skipped = line.size() - start.size() + (start[0] == '#' ? 1 : 2);
    scan_directive(line.substr(skipped), folder);
    if (start.find("/*") != kNone) scan_directive(line_without_comments(rest.substr(skipped)), folder);
  }

  // `line` is what follows the '#'.
  void scan_directive(std::string_view line, const std::string& folder) {
    line = skip_blanks(line);
    const std::string_view directive = first_word(line);
    const std::string_view operand = skip_blanks(line.substr(directive.size()));
    if (directive.starts_with("include") || directive == "embed" || directive == "import")
      return follow(operand, folder, directive == "include_next");
    if (directive == "define") define(operand);
    // A macro may pass __has_include a name that another macro stands for.
    if (directive == "define" && operand.find("__has_") != kNone) probing_folders_.insert(folder);
    // A header may also be named in __has_include(<x>), or in a macro that stands for that.
    for (std::size_t at = 0; (at = operand.find('(', at)) != kNone;) {
      const std::string_view before = without_last_blanks(operand.substr(0, at));
      const std::string_view argument = skip_blanks(operand.substr(++at));
      const bool is_next = before.ends_with("__has_include_next");
      if (is_next || before.ends_with("__has_include") || before.ends_with("__has_embed"))
        follow(argument.substr(0, argument.find(')')), folder, is_next);
      look_for(header_name(argument), folder);
    }
  }

  void follow(std::string_view operand, const std::string& folder, bool may_skip) {
    if (const std::string_view name = header_name(operand); !name.empty())
      return look_for(name, folder, may_skip);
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
      const std::string_view name = header_name(skip_blanks(text));
      look_for(name, folder, true);
      // NVRTC joins the tokens between angle brackets in its own way, and it alone knows what __FILE__ is.
      if ((!text.starts_with('"') && name.find_first_of(kBlanks) != kNone) || text.find("__FILE__") != kNone)
        unresolved_ = operand;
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
      if (text.find("##") != kNone || text.find("%:%:") != kNone) unresolved_ = operand;
    }
  }

  const ProgramOptions& options_;
  const CudaHeaders& cuda_;
  bool uses_cuda_ = false;
  bool has_followed_cuda_ = false;
  std::vector<std::string> include_path_;  // The user's folders that are not also CUDA's.
  std::vector<std::string> folders_;       // Those, the source's folder and the working folder.
  std::set<std::string> probing_folders_;  // A file in these may look for any header that a macro names.
  std::map<std::string, std::set<std::string>> paths_by_name_;
  std::map<std::string, const File*> files_by_path_;  // A path with no file maps to null.
  std::deque<std::string> unread_;
  std::map<std::string, File> files_;  // The key is the folder's identity and the file's name.
  std::map<std::string, Macro, std::less<>> macros_;
  std::set<std::pair<std::string, std::string>> computed_;  // Each is an operand and its file's folder.
  Sha256 contents_;
  Sha256 times_;
  std::string unresolved_;
  std::string with_cr_line_ends_;
};

}  // namespace

bool may_include(const Source& source) {
  const ProgramOptions& options = source.options;
  const auto has_keyword = [](std::string_view text) {
    return text.find("include") != kNone || text.find("embed") != kNone || text.find("import") != kNone;
  };
  return !options.pre_include.empty() || has_keyword(source.text) ||
         has_keyword(spliced(source.text, true)) || may_have_trigraphs(source.text, options) ||
         std::ranges::any_of(options.define_macro, has_keyword);
}

Includes find_includes(const Source& source) {
  const CudaHeaders none;
  return Scanner(source, may_include(source) ? cuda_headers() : none).finish();
}

}  // namespace tenure::detail
