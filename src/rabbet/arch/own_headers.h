// Users compile `trace.c` themselves, without our flags, so it must find its target's headers on its own.
#pragma once
#ifdef LARGEST_PAGE
#define OF_ARCHITECTURE(header) #header
#else
#define QUOTED(path) #path
#ifdef __aarch64__
#define LARGEST_PAGE 65536
#define OF_ARCHITECTURE(header) QUOTED(../arch/aarch64/include/header)
#else
#define LARGEST_PAGE 4096
#define OF_ARCHITECTURE(header) QUOTED(../arch/x86_64/include/header)
#endif
#endif
