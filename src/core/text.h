#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace optape {

using Words = std::vector<std::string>;

bool contains(const Words& words, std::string_view word);
void append(Words& words, const Words& more);

std::string_view trim(std::string_view text);
// Without the double quotes around it, if it has them.
std::string unquoted(std::string_view text);
std::string lower_case(std::string_view text);
// The text before and after the first separator, which may be absent.
std::pair<std::string, std::string> split_once(std::string_view text,
                                               char separator);

std::string join(const std::vector<std::string>& parts,
                 std::string_view separator);
std::vector<std::string> split(std::string_view text, char separator);
std::string replace_all(std::string_view text, std::string_view from,
                        std::string_view to);

// The whole text as a number, or nothing.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

// "500MB", "1.5 GiB" or "4096". K, M, G and T alone are binary. Throws
// UsageError.
int64_t parse_byte_size(std::string_view text);
std::string format_byte_size(int64_t bytes);

// "1 call", "2 calls"
std::string counted(int64_t count, std::string_view noun);

// Spells out control characters and broken UTF-8, so that text from a tape
// cannot drive a terminal or break an XML file.
std::string printable(std::string_view text);

// The same, fit for the text or an attribute of XML or HTML.
std::string markup_escaped(std::string_view text);

// These two keep line ends and tabs.
std::string printable_lines(std::string_view text);
std::string markup_escaped_lines(std::string_view text);

// One word of a POSIX shell command.
std::string shell_quote(std::string_view word);
std::string shell_command(Words words);
// The inverse: splits at white space, and honours quotes and backslashes.
Words shell_split(std::string_view text);

// The message for an errno value.
std::string system_message(int error_number);

}  // namespace optape
