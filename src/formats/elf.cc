#include "formats/elf.h"

#include <elf.h>

#include <cstring>

#include "formats/cursor.h"

namespace optape {

Words exported_symbols(const Path& library) {
  Cursor cursor(library);
  const auto header = cursor.number<Elf64_Ehdr>();
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64) {
    cursor.fail("this is not a 64-bit shared library");
  }
  const auto section = [&](uint64_t number) {
    cursor.seek(header.e_shoff + number * header.e_shentsize);
    return cursor.number<Elf64_Shdr>();
  };
  Words names;
  for (uint64_t number = 0; number < header.e_shnum; ++number) {
    const Elf64_Shdr table = section(number);
    if (table.sh_type != SHT_DYNSYM) continue;
    const Elf64_Shdr strings = section(table.sh_link);
    cursor.seek(strings.sh_offset);
    const std::string text = cursor.text(strings.sh_size);
    cursor.seek(table.sh_offset);
    for (uint64_t left = table.sh_size / sizeof(Elf64_Sym); left > 0; --left) {
      const auto symbol = cursor.number<Elf64_Sym>();
      if (symbol.st_shndx != SHN_UNDEF && symbol.st_name < text.size()) {
        names.emplace_back(text.c_str() + symbol.st_name);
      }
    }
  }
  return names;
}

}  // namespace optape
