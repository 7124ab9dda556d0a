# The toolchain file of `make test-aarch64`, which installs the two environments that it names.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)

file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../.deps/envs envs)
set(triple aarch64-conda-linux-gnu)
set(CMAKE_C_COMPILER ${envs}/aarch64-compiler/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${envs}/aarch64-compiler/bin/${triple}-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L ${envs}/aarch64-compiler/${triple}/sysroot)
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath,${envs}/aarch64/lib)

# Libraries and headers come from that environment alone, and programs from this machine.
set(CMAKE_FIND_ROOT_PATH ${envs}/aarch64)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(ENV{PKG_CONFIG_LIBDIR} ${envs}/aarch64/lib/pkgconfig)
set(ENV{PKG_CONFIG_PATH} ${envs}/aarch64/lib/pkgconfig)
