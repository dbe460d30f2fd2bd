#include "shared.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

struct machine *machine;

__attribute__((constructor)) static void map_machine(void)
{
    /* On a node of tests/system, a service finds the state as it would find a device. */
    const char *path = getenv("DOUBLES_STATE");
    int file = open(path ? path : "/dev/doubles", O_RDWR);
    machine = mmap(NULL, sizeof *machine, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (machine == MAP_FAILED || lseek(file, 0, SEEK_END) != sizeof *machine) {
        fputs("driver double: DOUBLES_STATE does not name the state file of a Machine\n", stderr);
        abort();
    }
    close(file);
}

int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

void sleep_us(uint32_t microseconds)
{
    struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000L};
    while (microseconds && nanosleep(&left, &left) && errno == EINTR)
        continue;
}

void wait_while(const bool *hang)
{
    while (LIVE(*hang))
        sleep_us(2000);
}

void enter_kernel(void)
{
    wait_while(&machine->nvml.stalled);
}

static uint64_t read_counter(const struct counter *counter, int64_t now, bool late, bool raw)
{
    for (;; sched_yield()) {
        uint32_t sequence = LIVE(counter->sequence);
        int64_t copied = LIVE(counter->copied);
        if (late && LIVE(counter->refresh_ns) >= now)
            copied = LIVE(counter->copied_at_refresh);
        int64_t total = counter->base + copied;
        if (!counter->paused && now > counter->since_ns)
            total += (int64_t)(counter->per_second * (now - counter->since_ns) * 1e-9);
        if (raw) {
            total += counter->resent_base + (int64_t)(total * counter->resent_share);
            total += total / 8;
        }
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (sequence % 2 == 0 && sequence == LIVE(counter->sequence))
            return total;
    }
}

uint64_t counter_at(const struct counter *counter, int64_t now)
{
    return read_counter(counter, now, false, false);
}

int64_t last_refresh(const struct gpu *gpu, int64_t now)
{
    int64_t period = machine->nvml.counter_refresh_ms * 1000000LL;
    int64_t phase = (gpu - machine->gpus) * period * 3 / 8; /* GPUs do not refresh in step */
    return period ? now - (now + phase) % period : now;
}

uint64_t counter_as_refreshed(const struct counter *counter, int64_t refresh_ns, bool raw)
{
    return read_counter(counter, refresh_ns, machine->nvml.counter_refresh_ms, raw);
}

bool is_running(const struct process *process)
{
    int pid = LIVE(process->pid);
    return pid && kill(pid, 0) == 0;
}

struct process *take_slot(struct process slots[MAX_PROCESSES])
{
    for (struct process *slot = slots; slot < slots + MAX_PROCESSES; slot++) {
        int32_t last = slot->pid;
        if (!is_running(slot) && __sync_bool_compare_and_swap(&slot->pid, last, getpid())) {
            slot->memory = 0;
            return slot;
        }
    }
    return NULL;
}

int64_t free_memory(const struct gpu *gpu)
{
    int64_t left = gpu->memory_free;
    for (int slot = 0; slot < MAX_PROCESSES; slot++)
        if (is_running(&gpu->holders[slot]))
            left -= gpu->holders[slot].memory;
    return left > 0 ? left : 0;
}

bool can_access_peer(int from, int to)
{
    return machine->pairs[from][to].peer_access && !machine->gpus[from].mig &&
           !machine->gpus[to].mig;
}

bool link_reaches(const struct link *link, int to)
{
    bool up = link->state_code == LINK_ACTIVE || link->state_code == LINK_SLEEP;
    return up && (link->peer == to || (link->peer == SWITCH && to != CPU));
}

static uint32_t own_speed(const struct gpu *gpu, const struct link *link)
{
    return link->speed_mbps ? link->speed_mbps : gpu->link_speed_mbps;
}

uint32_t link_speed(const struct gpu *gpu, const struct link *link)
{
    if (link->peer < 0)
        return own_speed(gpu, link);
    const struct gpu *peer = &machine->gpus[link->peer];
    return fmin(own_speed(gpu, link), own_speed(peer, &peer->ports[link->remote_link]));
}

double link_share(const struct gpu *gpu, const struct link *link, int to)
{
    if (!link_reaches(link, to) || link->state_code == LINK_SLEEP)
        return 0;
    double share = link->share;
    if (link->peer >= 0)
        share = fmin(share, machine->gpus[link->peer].ports[link->remote_link].share);
    return share * fmin(1, (double)link_speed(gpu, link) / gpu->full_speed_mbps);
}

int links_towards(int from, int to)
{
    const struct gpu *gpu = &machine->gpus[from];
    int count = 0;
    for (uint32_t link = 0; link < gpu->link_count; link++)
        count += link_reaches(&gpu->ports[link], to);
    return count;
}
