/* The start of a program for Android, in place of the NDK's crtbegin_dynamic.o. */

int main(int, char **);
void __libc_init(void *stack, void (*on_exit)(void), int (*main)(int, char **), void *structors);

__attribute__((used)) static void start(void *stack) {
    void *structors[6] = {0}; /* the linker has already run the constructors */
    __libc_init(stack, 0, main, structors);
}

__asm__(".text\n.global _start\n.type _start, %function\n_start:\n"
#if defined(__aarch64__)
        "mov x29, #0\n mov x30, #0\n mov x0, sp\n b start"
#elif defined(__arm__)
        "mov r0, sp\n b start"
#else
        "xor %ebp, %ebp\n mov %rsp, %rdi\n and $-16, %rsp\n call start"
#endif
);
