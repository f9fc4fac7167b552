# Writes the CUDA kernel's FILES into the C++ source OUTPUT, as the definition of source_files().

set(entries "")
foreach(path IN LISTS FILES)
  get_filename_component(name "${path}" NAME)
  file(READ "${path}" text)
  string(APPEND entries "      {\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"tensorprobe/kernels/cuda/sources.h\"

std::span<const tensorprobe::cuda::SourceFile> tensorprobe::cuda::source_files() {
  static constexpr SourceFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
