/* What a GPU is. */
#include <stdio.h>

#include "nvml.h"

enum { MEMORY_CLOCK = 2, CLOCKS = 4 };

struct temperature {
    unsigned version, sensor, celsius;
};

struct memory {
    unsigned long long total, free, used;
};

#define TEXT(function, member)                                      \
    EXPORT int function(struct gpu *gpu, char *text, unsigned size) \
    {                                                               \
        TRY(enter_gpu(gpu));                                        \
        return copy_text(text, size, gpu->member);                  \
    }

#define OPTIONAL_TEXT(function, member)                                           \
    EXPORT int function(struct gpu *gpu, char *text, unsigned size)               \
    {                                                                             \
        TRY(enter_gpu(gpu));                                                      \
        return *gpu->member ? copy_text(text, size, gpu->member) : NOT_SUPPORTED; \
    }

#define NUMBER(function, expression)                       \
    EXPORT int function(struct gpu *gpu, unsigned *number) \
    {                                                      \
        TRY(enter_gpu(gpu));                               \
        *number = expression;                              \
        return SUCCESS;                                    \
    }

TEXT(nvmlDeviceGetName, name)
TEXT(nvmlDeviceGetUUID, uuid)
TEXT(nvmlDeviceGetSerial, serial)
TEXT(nvmlDeviceGetVbiosVersion, vbios)
OPTIONAL_TEXT(nvmlDeviceGetBoardPartNumber, part_number)
OPTIONAL_TEXT(nvmlDeviceGetInforomImageVersion, inforom)
NUMBER(nvmlDeviceGetModuleId, gpu->module_id)
NUMBER(nvmlDeviceGetIndex, gpu - machine->gpus)
NUMBER(nvmlDeviceGetArchitecture, gpu->architecture)
NUMBER(nvmlDeviceGetVirtualizationMode, gpu->vm)
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, gpu->pcie.generation)
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, gpu->pcie.max_generation)
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, gpu->pcie.width)
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, gpu->pcie.max_width)
NUMBER(nvmlDeviceGetPowerUsage, gpu->power_mw)
NUMBER(nvmlDeviceGetEnforcedPowerLimit, gpu->power_limit_mw)
NUMBER(nvmlDeviceGetPowerManagementLimit, gpu->power_limit_mw)

void describe_pci(struct pci_info *info, const char *bus_id, unsigned device_id)
{
    *info = (struct pci_info){.device_id = device_id};
    sscanf(bus_id, "%x:%x:%x", &info->domain, &info->bus, &info->device);
    copy_text(info->bus_id, sizeof info->bus_id, bus_id);
    copy_text(info->short_bus_id, sizeof info->short_bus_id, bus_id + 4);
}

EXPORT int nvmlDeviceGetPciInfo_v3(struct gpu *gpu, struct pci_info *info)
{
    TRY(enter_gpu(gpu));
    describe_pci(info, gpu->bus_id, gpu->pci_device_id);
    return SUCCESS;
}

EXPORT int nvmlDeviceGetCudaComputeCapability(struct gpu *gpu, int *major, int *minor)
{
    TRY(enter_gpu(gpu));
    *major = gpu->compute_capability / 10;
    *minor = gpu->compute_capability % 10;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetMigMode(struct gpu *gpu, unsigned *current, unsigned *pending)
{
    TRY(enter_gpu(gpu));
    if (gpu->architecture < AMPERE)
        return NOT_SUPPORTED;
    *current = *pending = gpu->mig;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetEccMode(struct gpu *gpu, unsigned *current, unsigned *pending)
{
    TRY(enter_gpu(gpu));
    *current = *pending = gpu->ecc;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetMaxClockInfo(struct gpu *gpu, unsigned clock, unsigned *mhz)
{
    TRY(enter_gpu(gpu));
    if (clock >= CLOCKS)
        return INVALID_ARGUMENT;
    *mhz = clock == MEMORY_CLOCK ? gpu->memory_clock_mhz : gpu->sm_clock_mhz;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetClockInfo(struct gpu *gpu, unsigned clock, unsigned *mhz)
{
    TRY(nvmlDeviceGetMaxClockInfo(gpu, clock, mhz));
    unsigned current = clock == MEMORY_CLOCK ? gpu->current_memory_mhz : gpu->current_sm_mhz;
    *mhz = current ? current : *mhz;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetCurrentClocksEventReasons(struct gpu *gpu, unsigned long long *reasons)
{
    TRY(enter_gpu(gpu));
    *reasons = gpu->clock_reasons;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetCurrentClocksThrottleReasons(struct gpu *gpu, unsigned long long *reasons)
{
    return nvmlDeviceGetCurrentClocksEventReasons(gpu, reasons);
}

EXPORT int nvmlDeviceGetTemperature(struct gpu *gpu, unsigned sensor, unsigned *celsius)
{
    TRY(enter_gpu(gpu));
    if (sensor != 0)
        return INVALID_ARGUMENT;
    *celsius = gpu->temperature;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetTemperatureV(struct gpu *gpu, struct temperature *reading)
{
    if (reading->version != STRUCT_VERSION(sizeof *reading, 1))
        return ARGUMENT_VERSION_MISMATCH;
    return nvmlDeviceGetTemperature(gpu, reading->sensor, &reading->celsius);
}

EXPORT int nvmlDeviceGetMemoryInfo(struct gpu *gpu, struct memory *memory)
{
    TRY(enter_gpu(gpu));
    int64_t left = free_memory(gpu);
    *memory = (struct memory){gpu->memory_total, left, gpu->memory_total - left};
    return SUCCESS;
}

EXPORT int nvmlDeviceGetP2PStatus(struct gpu *gpu, struct gpu *other, unsigned capability,
                                  unsigned *status)
{
    enum { OVER_NVLINK = 2, CAPABILITIES = 5 };
    enum { STATUS_OK = 0, STATUS_NOT_SUPPORTED = 5 };
    TRY(enter_gpu(gpu));
    TRY(check_handle(other));
    if (capability >= CAPABILITIES)
        return INVALID_ARGUMENT;
    int from = gpu - machine->gpus, to = other - machine->gpus;
    bool linked = links_towards(from, to) && links_towards(to, from);
    bool works = can_access_peer(from, to) && (capability != OVER_NVLINK || linked);
    *status = works ? STATUS_OK : STATUS_NOT_SUPPORTED;
    return SUCCESS;
}
