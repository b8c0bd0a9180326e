/* Preloaded into each program of a CTest check. A test program that exits with status 0 before its
 * `main` has returned is made to abort, which CTest counts as a failure.
 *
 * A test program is one whose symbol table names a file in HARNESS_TEST_SOURCES, a list in which
 * each name ends with a slash. It runs as a child of the process that CTest started, so that every
 * way to exit is seen. The library is linked to start before all others, and so before the C
 * library has set `environ`.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int Main(int, char **, char **);
typedef int Start(Main *, int, char **, void *, void *, void *, void *);

static const char VARIABLE[] = "HARNESS_TEST_SOURCES=";
static const char COMPLAINT[] = "harness: the test program exited before main returned\n";
static Main *real_main;
static volatile int *returned;

/* AddressSanitizer otherwise refuses to run behind a preloaded library. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static int names_a_source(const char *image, size_t size, const char *names) {
    char wanted[258] = "";
    for (const char *end; (end = strchr(names, '/')); names = end + 1) {
        size_t length = end - names;
        if (length + 2 > sizeof wanted) continue;
        memcpy(wanted + 1, names, length);
        wanted[length + 1] = 0;
        if (memmem(image, size, wanted, length + 2)) return 1;
    }
    return 0;
}

static int is_test_program(const char *names) {
    char path[6] = "";
    if (readlink("/proc/self/exe", path, 5) < 0 || !strcmp(path, "/usr/")) return 0;
    int fd = open("/proc/self/exe", O_RDONLY);
    off_t size = lseek(fd, 0, SEEK_END);
    char *image = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (image == MAP_FAILED) return 0;
    int found = names_a_source(image, size, names);
    munmap(image, size);
    return found;
}

static void end_like(pid_t child) {
    int status = 1 << 8;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    if (WIFEXITED(status) && (WEXITSTATUS(status) || *returned))
        syscall(SYS_exit_group, WEXITSTATUS(status));
    if (WIFEXITED(status)) (void)!write(2, COMPLAINT, sizeof COMPLAINT - 1);
    kill(getpid(), WIFSIGNALED(status) ? WTERMSIG(status) : SIGABRT);
    syscall(SYS_exit_group, 1);
}

__attribute__((constructor)) static void watch(int argc, char **argv, char **env) {
    while (*env && strncmp(*env, VARIABLE, sizeof VARIABLE - 1)) env++;
    if (!*env || !is_test_program(*env + sizeof VARIABLE - 1)) return;
    /* What the test starts may exit as it likes. */
    (*env)[sizeof VARIABLE - 1] = 0;
    returned = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = returned == MAP_FAILED ? -1 : fork();
    if (child) end_like(child);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static int watched_main(int argc, char **argv, char **env) {
    pid_t self = getpid();
    int status = real_main(argc, argv, env);
    if (getpid() == self) *returned = 1;
    return status;
}

int __libc_start_main(Main *entry, int argc, char **argv, void *a, void *b, void *c, void *d) {
    Start *start = (Start *)dlsym(RTLD_NEXT, "__libc_start_main");
    real_main = entry;
    return start(returned ? watched_main : entry, argc, argv, a, b, c, d);
}
