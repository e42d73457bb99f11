/* The C library. Include this first. A build for Android with no NDK has no headers, so it gets declarations. */
#ifndef SYSTEM_H
#define SYSTEM_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __STDC_HOSTED__
#include <dlfcn.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#else
typedef struct FILE FILE;
typedef struct { int32_t room[10]; } pthread_mutex_t;
struct timespec { long tv_sec, tv_nsec; };
enum { RTLD_LAZY = 1, O_RDONLY = 0, O_CLOEXEC = 02000000, SEEK_SET = 0, SEEK_END = 2, CLOCK_MONOTONIC = 1 };
enum { PROT_READ = 1, PROT_WRITE = 2, MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_ANONYMOUS = 32 };
#define MAP_FAILED ((void *)-1)
#define PTHREAD_MUTEX_INITIALIZER {{0}}
#define NAN __builtin_nanf("")
#define INFINITY __builtin_inff()
#define isnan __builtin_isnan
#define isfinite __builtin_isfinite
#define signbit __builtin_signbit
#define fabs __builtin_fabs
#define copysign __builtin_copysign
#define memcpy __builtin_memcpy
#define memset __builtin_memset

/* libdl.so */
void *dlopen(const char *, int), *dlsym(void *, const char *);
char *dlerror(void);
/* libm.so */
double ldexp(double, int), frexp(double, int *), trunc(double), floor(double), rint(double);
/* libc.so */
void *malloc(size_t), *calloc(size_t, size_t), free(void *);
void *(memcpy)(void *, const void *, size_t), *(memset)(void *, int, size_t), *mmap(void *, size_t, int, int, int, long);
int memcmp(const void *, const void *, size_t), strcmp(const char *, const char *), munmap(void *, size_t);
size_t strlen(const char *), fread(void *, size_t, size_t, FILE *), fwrite(const void *, size_t, size_t, FILE *);
char *strchr(const char *, int), *strdup(const char *), *fgets(char *, int, FILE *);
int printf(const char *, ...), dprintf(int, const char *, ...), snprintf(char *, size_t, const char *, ...);
int vsnprintf(char *, size_t, const char *, va_list), sscanf(const char *, const char *, ...);
FILE *fopen(const char *, const char *), *fdopen(int, const char *);
int fclose(FILE *), fseek(FILE *, long, int), open(const char *, int, ...), close(int), mkstemp(char *);
long ftell(FILE *), strtol(const char *, char **, int);
int mkdir(const char *, unsigned), rename(const char *, const char *), unlink(const char *);
int clock_gettime(int, struct timespec *), pthread_mutex_lock(pthread_mutex_t *), pthread_mutex_unlock(pthread_mutex_t *);
#endif

/* Marks the functions that a library offers. All others are hidden, so an app can hold several exports. */
#define PUBLIC __attribute__((visibility("default")))

/* Sets a function pointer to a library's function, or to NULL, and says which. */
#define FIND(library, name, pointer) ((library) && (*(void **)&(pointer) = dlsym(library, name)))

#endif
