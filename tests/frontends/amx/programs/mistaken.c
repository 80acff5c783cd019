/* Programs with one mistake each. A comment with a case's name marks the line that hwsim must blame. */
#include "tiles.h"

static unsigned char config[64];

static void start(void) {
  ask_for_tiles();
  fill_configuration(config, 16);
}

CASE(unconfigured) {
  start();
  _tile_zero(0); /* unconfigured */
}

CASE(released) {
  start();
  configure();
  _tile_release();
  _tile_zero(0); /* released */
}

CASE(shapes) {
  start();
  config[50] = 8;
  FENCE(config);
  _tile_loadconfig(config);
  _tile_zero(0);
  _tile_dpbssd(0, 1, 2); /* shapes */
}

CASE(no_shapes) {
  start();
  memset(config + 1, 0, 63);
  FENCE(config);
  _tile_loadconfig(config);
  _tile_zero(0); /* no_shapes */
}

CASE(too_many_rows) {
  start();
  fill_configuration(config, 17);
  _tile_loadconfig(config); /* too_many_rows */
}

CASE(null_configuration) {
  start();
  __asm__ volatile("ldtilecfg (%0)" ::"r"(0L)); /* null_configuration */
}

CASE(stride_too_long) {
  start();
  configure();
  char *page = pages(2, PROT_READ);
  munmap(page + 4096, 4096);
  _tile_loadd(1, page, 512); /* stride_too_long */
}

CASE(read_only) {
  start();
  configure();
  _tile_stored(1, pages(1, PROT_READ), 64); /* read_only */
}

CASE(past_the_file) {
  start();
  configure();
  _tile_loadd(1, mmap(0, 4096, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0), 64); /* past_the_file */
}

CASE(fault_with_signals_blocked) {
  sigset_t all;
  start();
  configure();
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  _tile_loadd(1, (void *)(1L << 60), 64); /* fault_with_signals_blocked */
}

CASE(ninth_tile) {
  start();
  configure();
  __asm__ volatile(".byte 0xc4, 0x62, 0x7b, 0x49, 0xc0"); /* ninth_tile */
}

CASE(f16) {
  start();
  configure();
  __asm__ volatile(".byte 0xc4, 0xe2, 0x6b, 0x5c, 0xc1"); /* f16 */
}

CASE(complex) {
  start();
  configure();
  __asm__ volatile(".byte 0xc4, 0xe2, 0x68, 0x6c, 0xc1"); /* complex */
}

CASE(fp8) {
  start();
  configure();
  __asm__ volatile(".byte 0xc4, 0xe5, 0x68, 0xfd, 0xc1");
}

CASE(avx512) { __asm__ volatile("vpxord %zmm0, %zmm0, %zmm0"); }

static void crash(int number, siginfo_t *info, void *context) { _exit(3); }

CASE(crash_handler) {
  start();
  handle(SIGILL, crash, 0);
  _tile_zero(0); /* crash_handler */
}

static void multiply_in_handler(int number, siginfo_t *info, void *context) {
  _tile_dpbssd(0, 1, 2); /* in_a_handler */
}

CASE(in_a_handler) {
  start();
  configure();
  fill_tile(1);
  handle(SIGUSR1, multiply_in_handler, 0);
  raise(SIGUSR1);
}

CASE(in_a_child) {
  start();
  pid_t child = fork();
  if (!child) _tile_zero(0); /* in_a_child */
  CHECK(status_of(child) % 128 == SIGILL);
}

/* A Xeon lets these pass, but for the first two. */

CASE(no_permission) {
  configure();
  _tile_zero(0); /* no_permission */
}

CASE(permission_before_exec) {
  start();
  execl("/proc/self/exe", arguments[0], "no_permission", NULL);
}

CASE(reconfigured) {
  start();
  configure();
  fill_tile(7);
  configure();
  _tile_dpbssd(0, 1, 2); /* reconfigured */
  CHECK(tile_holds(0));
}

CASE(data_from_before_a_fork) {
  start();
  configure();
  fill_tile(7);
  pid_t child = fork();
  if (!child) _exit(!tile_holds(0));
  CHECK(!status_of(child));
}

static sigjmp_buf probing;

static void give_up(int number, siginfo_t *info, void *context) { siglongjmp(probing, 1); }

CASE(probe) {
  start();
  handle(SIGILL, give_up, 0);
  if (!sigsetjmp(probing, 1)) {
    _tile_zero(0); /* probe */
    exit(96);
  }
  configure();
  fill_tile(2);
  CHECK(tile_holds(2));
}
