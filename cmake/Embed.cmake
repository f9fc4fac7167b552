# Writes FILES into the C++ source OUTPUT, as the definition of embedded_files().

set(entries "")
foreach(name IN LISTS FILES)
  file(READ "${name}" digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escapes "${digits}")
  string(APPEND entries "      {\"${name}\", \"${escapes}\"},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"tensorprobe/base/embedded_files.h\"

std::span<const tensorprobe::EmbeddedFile> tensorprobe::embedded_files() {
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
