/* Programs that end with 0 on a Xeon. What they check follows from Intel's manual and Linux's xstate.rst. */
#include "tiles.h"
#include <errno.h>
#include <ucontext.h>

static void multiply(int seed) {
  signed char a[16][64], b[16][16][4];
  int c[16][16];
  for (int i = 0; i < 1024; i++) ((char *)a)[i] = i * 37 + seed, ((char *)b)[i] = i * i + 11 * seed;
  FENCE(a); FENCE(b);
  _tile_zero(0);
  _tile_loadd(1, a, 64);
  sched_yield();
  _tile_stream_loadd(2, b, 64);
  _tile_dpbssd(0, 1, 2);
  _tile_stored(0, c, 64);
  FENCE(c);
  for (int m = 0; m < 16; m++)
    for (int n = 0; n < 16; n++) {
      int sum = 0;
      for (int k = 0; k < 64; k++) sum += a[m][k] * b[k / 4][n][k % 4];
      CHECK(c[m][n] == sum);
    }
}

CASE(product) {
  CHECK(!ask_for_tiles());
  configure();
  multiply(1);
  _tile_release();
  CHECK(!is_configured());
}

CASE(permission) {
  unsigned long supported, permitted;
  CHECK(!syscall(SYS_arch_prctl, 0x1021, &supported) && (supported >> 17 & 3) == 3);
  CHECK(!syscall(SYS_arch_prctl, 0x1022, &permitted) && (permitted >> 17 & 3) == 1);
  CHECK(syscall(SYS_arch_prctl, 0x1022, -8L) == -1 && errno == EFAULT);
  CHECK(syscall(SYS_arch_prctl, 0x1023, 17) == -1);
  long result;
  __asm__ volatile("syscall" : "=a"(result) : "a"(158), "D"(0x1023), "S"(18) : "rcx", "r11", "memory");
  CHECK(!result);
  CHECK(!syscall(SYS_arch_prctl, 0x1022, &permitted) && (permitted >> 17 & 3) == 3);
  configure();
  multiply(1);
}

static void *multiply_often(void *seed) {
  configure();
  for (int i = 0; i < 10; i++) multiply((long)seed + i);
  return NULL;
}

CASE(threads) {
  pthread_t threads[4];
  ask_for_tiles();
  for (long i = 0; i < 4; i++) pthread_create(&threads[i], NULL, multiply_often, (void *)(100 * i));
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  CHECK(!is_configured());
}

static void *use_inherited_configuration(void *unused) {
  multiply(2);
  return NULL;
}

CASE(children_inherit_the_configuration) {
  pthread_t thread;
  ask_for_tiles();
  configure();
  fill_tile(7);
  pthread_create(&thread, NULL, use_inherited_configuration, NULL);
  pthread_join(thread, NULL);
  pid_t child = fork();
  if (!child) use_inherited_configuration(NULL), _exit(0);
  CHECK(!status_of(child) && tile_holds(7));
}

static void *exec_product(void *unused) {
  execl("/proc/self/exe", arguments[0], "product", NULL);
  exit(97);
}

CASE(exec_from_a_thread) {
  pthread_t thread;
  pthread_create(&thread, NULL, exec_product, NULL);
  pause();
}

static void *multiply_for_ever(void *unused) {
  configure();
  for (;;) multiply(3);
}

CASE(exit_while_threads_multiply) {
  pthread_t thread;
  ask_for_tiles();
  for (int i = 0; i < 3; i++) pthread_create(&thread, NULL, multiply_for_ever, NULL);
  configure();
  for (int i = 0; i < 5; i++) multiply(i);
}

static void *multiply_after_main(void *main_thread) {
  pthread_join((pthread_t)main_thread, NULL);
  return multiply_often(NULL);
}

CASE(main_thread_ends_first) {
  pthread_t thread;
  ask_for_tiles();
  pthread_create(&thread, NULL, multiply_after_main, (void *)pthread_self());
  pthread_exit(NULL);
}

CASE(generated_code) {
  /* ldtilecfg [rdi]; tileloadd tmm1, [rsi+rdx]; tilestored [rcx+rdx*2+64], tmm1; ret */
  static const char code[] = "\xc4\xe2\x78\x49\x07\xc4\xe2\x7b\x4b\x0c\x16\xc4\xe2\x7a\x4b\x4c\x51\x40\xc3";
  unsigned char config[64], from[1024], to[64 + 2048] = {0};
  char *page = pages(2, PROT_READ | PROT_WRITE | PROT_EXEC), *start = page + 4096 - sizeof code + 1;
  munmap(page + 4096, 4096);
  ask_for_tiles();
  memcpy(start, code, sizeof code - 1);
  for (int i = 0; i < 1024; i++) from[i] = i / 5;
  for (int rows = 15; rows <= 16; rows++) {
    fill_configuration(config, rows);
    ((void (*)(void *, void *, long, void *))start)(config, from, 64, to);
    for (int row = 0; row < rows; row++) CHECK(!memcmp(to + 64 + 128 * row, from + 64 * row, 64));
  }
}

CASE(generated_code_sees_the_configuration) {
  /* sttilecfg [rdi]; tilerelease; ret */
  static const char code[] = "\xc4\xe2\x79\x49\x07\xc4\xe2\x78\x49\xc0\xc3";
  unsigned char expected[64], stored[64];
  ask_for_tiles();
  fill_configuration(expected, 16);
  configure();
  _tile_zero(1);
  ((void (*)(void *))memcpy(pages(1, PROT_READ | PROT_WRITE | PROT_EXEC), code, sizeof code))(stored);
  CHECK(!memcmp(stored, expected, 64) && !is_configured());
}

static unsigned char global_config[64];
static __thread char own_row[64];

CASE(addressing) {
  ask_for_tiles();
  fill_configuration(global_config, 16);
  __asm__ volatile("ldtilecfg global_config(%%rip)" ::: "memory");
  memset(own_row, 5, 64);
  __asm__ volatile("tileloadd %%fs:(%0), %%tmm1" ::"r"(own_row - (char *)__builtin_thread_pointer()) : "memory");
  CHECK(tile_holds(5));
  char *low = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
  memset(low, 6, 1024);
  __asm__ volatile("tileloadd (%k0,%k1), %%tmm1" ::"r"(low + 960 + (1L << 40)), "r"(-64) : "memory");
  CHECK(tile_holds(6));
  __asm__ volatile("ldtilecfg -8(%0,%1,8)" ::"r"(global_config - 8), "r"(2L) : "memory");
  _tile_zero(1);
  CHECK(tile_holds(0));
}

CASE(store_grows_the_stack) {
  ask_for_tiles();
  configure();
  fill_tile(9);
  char *far_below = (char *)__builtin_frame_address(0) - (1 << 20);
  _tile_stored(1, far_below, -8192);
  FENCE(far_below);
  CHECK(far_below[0] == 9 && far_below[-15 * 8192 + 63] == 9);
}

static volatile int handled;

static void use_own_tiles(int number, siginfo_t *info, void *context) {
  CHECK(!is_configured());
  configure();
  fill_tile(number);
  if (number == SIGUSR1) raise(SIGUSR2);
  CHECK(tile_holds(number));
  handled++;
}

CASE(handlers_have_their_own_tiles) {
  ask_for_tiles();
  handle(SIGUSR1, use_own_tiles, 0);
  handle(SIGUSR2, use_own_tiles, 0);
  raise(SIGUSR1);
  CHECK(!is_configured());
  configure();
  fill_tile(3);
  raise(SIGUSR1);
  raise(SIGCHLD);
  CHECK(handled == 4 && tile_holds(3));
}

static void skip_ud2(int number, siginfo_t *info, void *context) {
  if (info->si_code > 0) ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
  handled++;
}

CASE(own_sigill_handler) {
  sigset_t all, before;
  struct sigaction action;
  ask_for_tiles();
  handle(SIGILL, skip_ud2, 0);
  configure();
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  multiply(1);
  sigprocmask(SIG_SETMASK, &before, NULL);
  CHECK(!handled && !sigaction(SIGILL, NULL, &action) && action.sa_sigaction == skip_ud2);
  __asm__ volatile("ud2");
  raise(SIGILL);
  multiply(2);
  CHECK(handled == 2);
}

CASE(ignored_sigill) {
  ask_for_tiles();
  signal(SIGILL, SIG_IGN);
  configure();
  multiply(1);
  raise(SIGILL);
}

static void unprotect(int number, siginfo_t *info, void *context) {
  CHECK(info->si_code == SEGV_ACCERR);
  CHECK(!mprotect((void *)((long)info->si_addr & -4096), 4096, PROT_READ | PROT_WRITE));
  handled++;
}

CASE(handler_mends_a_page_fault) {
  ask_for_tiles();
  handle(SIGSEGV, unprotect, 0);
  configure();
  fill_tile(4);
  char *lazy = pages(3, PROT_NONE);
  _tile_stored(1, lazy + 4096 - 7 * 512 - 32, 512);
  FENCE(lazy);
  CHECK(handled == 3);
  mprotect(lazy + 4096, 4096, PROT_NONE);
  _tile_loadd(1, lazy + 4096 - 7 * 512 - 32, 512);
  CHECK(handled == 4 && tile_holds(4));
}

CASE(stopped_child_stays_stopped) {
  int status;
  pid_t child = fork();
  if (!child) raise(SIGSTOP), product(), _exit(0);
  CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
  usleep(50000);
  CHECK(!waitpid(child, &status, WNOHANG));
  kill(child, SIGCONT);
  CHECK(!status_of(child));
}

CASE(first_configuration_is_zero) {
  ask_for_tiles();
  configure();
  CHECK(tile_holds(0));
  fill_tile(1);
  configure();
  _tile_zero(1);
  configure();
  CHECK(tile_holds(0));
}
