/* Device memory and pinned host memory.
 *
 * Device addresses are made up and never reused, so a freed one stays invalid and the host
 * cannot read through one.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "cuda.h"

/* Linux maps nothing this high. Lower down, where it maps depends on the stack's limit. */
#define DEVICE_START (1ULL << 55)
#define DEVICE_END (1ULL << 56)
#define ALIGNMENT (2ULL << 20)

struct allocation {
    struct allocation *next;
    enum origin { DEVICE, PINNED, REGISTERED, SHARED } origin;
    const struct context *context;
    uint64_t address;
    struct span span;
};

static struct allocation *allocations;

static struct allocation **holding(uint64_t address)
{
    struct allocation **place = &allocations;
    while (*place && address - (*place)->address >= (*place)->span.size)
        place = &(*place)->next;
    return place;
}

int find_span(uint64_t address, size_t size, struct span *span)
{
    const struct allocation *allocation = *holding(address);
    if (!allocation) {
        *span = (struct span){HOST, true, (unsigned char *)address, size, false, false};
        return address && (address < DEVICE_START || address >= DEVICE_END) ? SUCCESS
                                                                            : INVALID_VALUE;
    }
    uint64_t offset = address - allocation->address;
    *span = allocation->span;
    span->bytes += offset;
    span->size = size;
    return size <= allocation->span.size - offset ? SUCCESS : INVALID_VALUE;
}

static void add(enum origin origin, uint64_t address, void *bytes, size_t size)
{
    struct allocation *allocation = malloc(sizeof *allocation);
    /* cuda.h: a GPU that shares the host's page tables does not lock what it registers. */
    bool migrates = origin == REGISTERED && shares_page_tables(current->gpu);
    struct span span = {origin == DEVICE ? current->gpu : HOST, false, bytes, size, false, migrates};
    *allocation = (struct allocation){allocations, origin, current, address, span};
    allocations = allocation;
    if (origin == DEVICE)
        current->holder->memory += size;
    ADD(machine->cuda.allocations, 1);
}

static void drop(struct allocation **place)
{
    struct allocation *allocation = *place;
    *place = allocation->next;
    note_write(allocation->span);
    stop_exporting(allocation->address);
    if (allocation->origin == DEVICE || allocation->origin == PINNED)
        munmap(allocation->span.bytes, allocation->span.size);
    if (allocation->origin == DEVICE)
        allocation->context->holder->memory -= allocation->span.size;
    ADD(machine->cuda.allocations, -1);
    free(allocation);
}

uint64_t new_address(size_t size)
{
    static uint64_t next = DEVICE_START;
    uint64_t address = next;
    next += (size / ALIGNMENT + 2) * ALIGNMENT;
    return address;
}

struct span *own_allocation(uint64_t address)
{
    struct allocation *allocation = *holding(address);
    bool own = allocation && allocation->address == address && allocation->origin == DEVICE;
    return own ? &allocation->span : NULL;
}

void add_shared(uint64_t address, struct span span)
{
    add(SHARED, address, span.bytes, span.size);
    allocations->span = span;
}

void drop_shared(uint64_t address)
{
    drop(holding(address));
}

void free_memory_of(const struct context *context)
{
    for (struct allocation **place = &allocations; *place;)
        if ((*place)->context == context)
            drop(place);
        else
            place = &(*place)->next;
}

static int map(void **bytes, size_t size)
{
    if (size == 0)
        return INVALID_VALUE;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (*bytes == MAP_FAILED)
        return OUT_OF_MEMORY;
    madvise(*bytes, size, MADV_HUGEPAGE);
    return SUCCESS;
}

/* Like the driver, this waits for queued work, and so for a closed gate. */
static int release(enum origin origin, uint64_t address, int unknown)
{
    enter_kernel();
    ENTER_CONTEXT();
    TRY(finish_context(NULL));
    struct allocation **place = holding(address);
    if (!*place || (*place)->address != address || (*place)->origin != origin)
        return unknown;
    drop(place);
    return SUCCESS;
}

EXPORT int cuMemGetInfo(size_t *left, size_t *total)
{
    enter_kernel();
    ENTER_CONTEXT();
    *left = free_memory(&machine->gpus[current->gpu]);
    *total = machine->gpus[current->gpu].memory_total;
    return SUCCESS;
}

EXPORT int cuMemAlloc(uint64_t *address, size_t size)
{
    enter_kernel();
    ENTER_CONTEXT();
    if (size > (size_t)free_memory(&machine->gpus[current->gpu]))
        return OUT_OF_MEMORY;
    void *bytes;
    TRY(map(&bytes, size));
    *address = new_address(size);
    add(DEVICE, *address, bytes, size);
    return SUCCESS;
}

EXPORT int cuMemFree(uint64_t address)
{
    return release(DEVICE, address, INVALID_VALUE);
}

EXPORT int cuMemHostAlloc(void **bytes, size_t size, unsigned flags)
{
    (void)flags; /* with unified addressing, all pinned memory is portable and mapped */
    enter_kernel();
    ENTER_CONTEXT();
    TRY(map(bytes, size));
    add(PINNED, (uint64_t)*bytes, *bytes, size);
    return SUCCESS;
}

EXPORT int cuMemAllocHost(void **bytes, size_t size)
{
    return cuMemHostAlloc(bytes, size, 0);
}

EXPORT int cuMemFreeHost(void *bytes)
{
    return release(PINNED, (uint64_t)bytes, INVALID_VALUE);
}

EXPORT int cuMemHostRegister(void *bytes, size_t size, unsigned flags)
{
    (void)flags;
    enter_kernel();
    ENTER_CONTEXT();
    if (!bytes || !size)
        return INVALID_VALUE;
    if (*holding((uint64_t)bytes) || *holding((uint64_t)bytes + size - 1))
        return HOST_MEMORY_ALREADY_REGISTERED;
    add(REGISTERED, (uint64_t)bytes, bytes, size);
    return SUCCESS;
}

EXPORT int cuMemHostUnregister(void *bytes)
{
    return release(REGISTERED, (uint64_t)bytes, HOST_MEMORY_NOT_REGISTERED);
}

EXPORT int cuMemHostGetDevicePointer(uint64_t *address, void *bytes, unsigned flags)
{
    ENTER_CONTEXT();
    const struct allocation *allocation = *holding((uint64_t)bytes);
    if (flags || !allocation || allocation->origin == DEVICE)
        return INVALID_VALUE;
    *address = (uint64_t)bytes;
    return SUCCESS;
}
