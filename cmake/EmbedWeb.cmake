# Writes FILES into the C++ source OUTPUT, as the definition of web_files().

set(entries "")
foreach(name IN LISTS FILES)
  file(READ "${name}" digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escapes "${digits}")
  string(APPEND entries "      {\"${name}\", \"${escapes}\"},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"tensorprobe/report/page/web_files.h\"

std::span<const tensorprobe::page::WebFile> tensorprobe::page::web_files() {
  static constexpr WebFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
