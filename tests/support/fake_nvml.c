/* A stand-in libnvidia-ml.so.1 that answers from a scenario file; fake_nvml.py builds it and writes the file.
 *
 * A line of the file is "DEVICE KEY TEXT". DEVICE is a GPU's index, -1 for the driver, or
 * 100 * (index + 1) + slot for a MIG slice. A value that is absent is NOT_SUPPORTED. A key that is a function's
 * name, or "*" for every function, holds the error to return or "hang".
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

typedef unsigned int u32;
typedef unsigned long long u64;
typedef void *Handle;
enum { OK, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE, TIMEOUT = 10, BAD_VERSION = 25 };
enum { DRIVER = -1, TEXT = 1024, SLOTS = 4096, MAX_GPUS = 99 };

#define ID(handle) ((int)(intptr_t)(handle) - 1)
#define HANDLE(id) ((Handle)(intptr_t)((id) + 1))
#define TRY(call) do { int error = (call); if (error) return error; } while (0)
#define ENTER(device) TRY(enter(device, __func__))
#define VERSION(type, number) (sizeof(type) | (number) << 24)

/* Hashed, so that a benchmark measures the agent and not this library's look-ups. */
static struct Line { int device; char key[64]; char *text; } lines[SLOTS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct Line *find(int device, const char *key) {
    u32 at = device;
    for (const char *letter = key; *letter; letter++) at = at * 131 + *letter;
    at = at * 2654435761u >> 16;
    while (lines[at %= SLOTS].text && (lines[at].device != device || strcmp(lines[at].key, key))) at++;
    return &lines[at];
}

static void reload(void) {
    static struct timespec loaded;
    struct stat now;
    const char *path = getenv("FAKE_NVML_SCENARIO");
    pthread_mutex_lock(&lock);
    if (!stat(path, &now) && memcmp(&now.st_mtim, &loaded, sizeof loaded)) {
        FILE *file = fopen(path, "r");
        char text[TEXT];
        for (int at = 0; at < SLOTS; at++)
            if (lines[at].text) free(lines[at].text), lines[at].text = NULL;
        for (struct Line line; fscanf(file, "%d %63s %1023[^\n]", &line.device, line.key, text) == 3;) {
            line.text = strdup(text);
            *find(line.device, line.key) = line;
        }
        loaded = now.st_mtim;
        fclose(file);
    }
    pthread_mutex_unlock(&lock);
}

static int text(int device, const char *key, char *out, size_t size) {
    pthread_mutex_lock(&lock);
    const char *found = find(device, key)->text;
    if (found) snprintf(out, size, "%s", found);
    pthread_mutex_unlock(&lock);
    return found ? OK : NOT_SUPPORTED;
}

static int number(int device, const char *key, double *out) {
    char value[64];
    TRY(text(device, key, value, sizeof value));
    *out = strtod(value, NULL);
    return OK;
}

#define GET(device, key, out) do { double v; TRY(number(device, key, &v)); (out) = (long long)v; } while (0)

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* KEY, plus KEY_per_s for each second since the scenario began. */
static int counter(int device, const char *key, u64 *out) {
    char rate_key[64];
    double base, rate = 0, began = 0;
    TRY(number(device, key, &base));
    snprintf(rate_key, sizeof rate_key, "%s_per_s", key);
    number(device, rate_key, &rate);
    number(DRIVER, "began_s", &began);
    *out = base + rate * (now_s() - began);
    return OK;
}

static int enter(int device, const char *function) {
    char fate[TEXT];
    reload();
    if (!text(DRIVER, "call_log", fate, sizeof fate)) {
        FILE *log = fopen(fate, "a");
        fprintf(log, "%d %s\n", device, function);
        fclose(log);
    }
    while (!text(device, function, fate, sizeof fate) || !text(device, "*", fate, sizeof fate)) {
        if (!strncmp(fate, "slow ", 5)) return usleep(atof(fate + 5) * 1e6);
        if (strcmp(fate, "hang")) return atoi(fate);
        usleep(50000);
        reload();
    }
    return OK;
}

const char *nvmlErrorString(int error) { return "Stand-in Error"; }
int nvmlInitWithFlags(u32 flags) { ENTER(DRIVER); return OK; }
int nvmlDeviceGetCount_v2(u32 *count) { ENTER(DRIVER); GET(DRIVER, "count", *count); return OK; }
int nvmlDeviceGetHandleByIndex_v2(u32 index, Handle *out) { ENTER(index); *out = HANDLE(index); return OK; }
int nvmlDeviceGetUUID(Handle h, char *out, u32 size) { ENTER(ID(h)); return text(ID(h), "uuid", out, size); }
int nvmlDeviceGetName(Handle h, char *out, u32 size) { ENTER(ID(h)); return text(ID(h), "name", out, size); }

typedef struct { char legacy[16]; u32 domain, bus, device, device_id, subsystem_id; char bus_id[32]; } Pci;
int nvmlDeviceGetPciInfo_v3(Handle h, Pci *out) { ENTER(ID(h)); return text(ID(h), "pci", out->bus_id, 32); }

#define SIMPLE(name, type, key) \
    int nvmlDeviceGet##name(Handle h, type *out) { ENTER(ID(h)); GET(ID(h), key, *out); return OK; }
SIMPLE(CurrentClocksEventReasons, u64, "reasons")
SIMPLE(CurrentClocksThrottleReasons, u64, "reasons")
SIMPLE(SupportedClocksEventReasons, u64, "reasons_supported")
SIMPLE(SupportedClocksThrottleReasons, u64, "reasons_supported")
SIMPLE(PowerUsage, u32, "power_mw")
SIMPLE(EnforcedPowerLimit, u32, "power_limit_mw")
SIMPLE(FanSpeed, u32, "fan")
SIMPLE(CurrPcieLinkGeneration, u32, "pcie_generation")
SIMPLE(MaxPcieLinkGeneration, u32, "pcie_generation_max")
SIMPLE(CurrPcieLinkWidth, u32, "pcie_width")
SIMPLE(MaxPcieLinkWidth, u32, "pcie_width_max")
SIMPLE(PcieReplayCounter, u32, "pcie_replays")
SIMPLE(RetiredPagesPendingStatus, u32, "retirement_pending")
SIMPLE(MaxMigDeviceCount, u32, "mig_slots")
SIMPLE(GpuInstanceId, u32, "gpu_instance")
SIMPLE(MinorNumber, u32, "minor")

/* The second argument is an enum, and the keys follow its order. */
#define CHOICE(name, ...) \
    int nvmlDeviceGet##name(Handle h, u32 which, u32 *out) { \
        const char *keys[] = {__VA_ARGS__}; \
        ENTER(ID(h)); \
        if (which >= sizeof keys / sizeof *keys) return INVALID_ARGUMENT; \
        GET(ID(h), keys[which], *out); \
        return OK; \
    }
CHOICE(Temperature, "temperature")
CHOICE(TemperatureThreshold, "shutdown_limit", "slowdown_limit", "memory_temperature_limit", "temperature_limit")
CHOICE(ClockInfo, "graphics_clock", "sm_clock", "memory_clock")
CHOICE(MaxClockInfo, "graphics_clock_max", "sm_clock_max", "memory_clock_max")
CHOICE(PcieThroughput, "pcie_tx_kb_per_s", "pcie_rx_kb_per_s")

typedef struct { u32 version, sensor; int temperature; } Temperature;
int nvmlDeviceGetTemperatureV(Handle h, Temperature *out) {
    ENTER(ID(h));
    if (out->version != VERSION(Temperature, 1)) return BAD_VERSION;
    GET(ID(h), "temperature", out->temperature);
    return OK;
}

typedef struct { u32 version; int margin; } Margin;
int nvmlDeviceGetMarginTemperature(Handle h, Margin *out) {
    ENTER(ID(h));
    if (out->version != VERSION(Margin, 1)) return BAD_VERSION;
    GET(ID(h), "margin", out->margin);
    return OK;
}

int nvmlDeviceGetUtilizationRates(Handle h, u32 *out) {
    ENTER(ID(h));
    GET(ID(h), "utilization", out[0]);
    GET(ID(h), "memory_utilization", out[1]);
    return OK;
}

typedef struct { u32 version; u64 total, reserved, free, used; } Memory;
static int memory(int device, Memory *out) {
    GET(device, "memory_total", out->total);
    GET(device, "memory_reserved", out->reserved);
    GET(device, "memory_used", out->used);
    out->free = out->total - out->reserved - out->used;
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(Handle h, Memory *out) {
    ENTER(ID(h));
    return out->version == VERSION(Memory, 2) ? memory(ID(h), out) : BAD_VERSION;
}

int nvmlDeviceGetMemoryInfo(Handle h, u64 *out) {
    Memory m;
    ENTER(ID(h));
    TRY(memory(ID(h), &m));
    out[0] = m.total, out[1] = m.free, out[2] = m.used + m.reserved;
    return OK;
}

int nvmlDeviceGetTotalEnergyConsumption(Handle h, u64 *out) { ENTER(ID(h)); return counter(ID(h), "energy_mj", out); }

int nvmlDeviceGetTotalEccErrors(Handle h, u32 uncorrected, u32 aggregate, u64 *out) {
    ENTER(ID(h));
    GET(ID(h), uncorrected ? "ecc_uncorrected" : "ecc_corrected", *out);
    *out += aggregate ? 1000 : 0;
    return OK;
}

int nvmlDeviceGetRemappedRows(Handle h, u32 *correctable, u32 *uncorrectable, u32 *pending, u32 *failed) {
    ENTER(ID(h));
    GET(ID(h), "remapped_correctable", *correctable);
    GET(ID(h), "remapped_uncorrectable", *uncorrectable);
    GET(ID(h), "remap_pending", *pending);
    GET(ID(h), "remap_failed", *failed);
    return OK;
}

int nvmlDeviceGetNvLinkState(Handle h, u32 link, u32 *active) {
    u32 links, down;
    ENTER(ID(h));
    GET(ID(h), "nvlinks", links);
    GET(ID(h), "nvlinks_down", down);
    *active = link >= down;
    return link < links ? OK : INVALID_ARGUMENT;
}

/* "nvlink_ends" lists PCI addresses, "switch" or "cpu"; the links lead to them in turn. */
static int nvlink_end(int device, u32 link, char *out) {
    char list[TEXT], *ends[32], *rest;
    u32 count = 0;
    TRY(text(device, "nvlink_ends", list, sizeof list));
    for (char *end = strtok_r(list, " ", &rest); end; end = strtok_r(NULL, " ", &rest)) ends[count++] = end;
    snprintf(out, 32, "%s", ends[link % count]);
    return OK;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(Handle h, u32 link, u32 *type) {
    char end[32];
    ENTER(ID(h));
    TRY(nvlink_end(ID(h), link, end));
    *type = !strcmp(end, "switch") ? 2 : !strcmp(end, "cpu");
    return OK;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle h, u32 link, Pci *out) {
    ENTER(ID(h));
    TRY(nvlink_end(ID(h), link, out->bus_id));
    return strchr(out->bus_id, ':') ? OK : NOT_SUPPORTED;
}

typedef struct { u32 id, scope; long long ts, latency; u32 type, result; union { u32 small; u64 big; }; } Field;
static int field(int device, Field *f) {
    if (f->id == 82) {
        f->type = 1, f->big = ~0ULL; /* only the member that `type` names is meaningful */
        GET(device, "memory_temperature", f->small);
        return OK;
    }
    if (f->id != 138 && f->id != 139) return NOT_SUPPORTED;
    f->type = 3;
    TRY(counter(device, f->id == 138 ? "nvlink_tx_kib" : "nvlink_rx_kib", &f->big));
    if (f->scope != ~0U) f->big /= 12; /* one link, not their sum */
    return OK;
}

int nvmlDeviceGetFieldValues(Handle h, int count, Field *fields) {
    ENTER(ID(h));
    for (int i = 0; i < count; i++) fields[i].result = field(ID(h), &fields[i]);
    return OK;
}

int nvmlDeviceGetMigMode(Handle h, u32 *current, u32 *pending) {
    ENTER(ID(h));
    GET(ID(h), "mig", *current);
    *pending = !*current;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle h, u32 slot, Handle *out) {
    char uuid[96];
    int slice = 100 * (ID(h) + 1) + slot;
    ENTER(ID(h));
    *out = HANDLE(slice);
    return text(slice, "uuid", uuid, sizeof uuid) ? NOT_FOUND : OK;
}

/* "processes" is the word "list", then "PID,BYTES,SM_PERCENT" for each. */
typedef struct { u32 pid; u64 bytes; u32 gpu_instance, compute_instance; } Process;
typedef struct { u32 pid; u64 ts; u32 sm, memory, encoder, decoder; } ProcessUse;
static int processes(int device, u32 *count, Process *all, ProcessUse *busy, int only_busy) {
    char list[TEXT];
    u32 found = 0, pid, sm;
    u64 bytes;
    TRY(text(device, "processes", list, sizeof list));
    for (char *at = list; (at = strchr(at, ' ')) && sscanf(++at, "%u,%llu,%u", &pid, &bytes, &sm) == 3;) {
        if (only_busy && !sm) continue;
        if (found < *count && all) all[found] = (Process){pid, bytes, ~0U, ~0U};
        if (found < *count && busy) busy[found] = (ProcessUse){pid, now_s() * 1e6, sm};
        found++;
    }
    int result = found > *count ? INSUFFICIENT_SIZE : only_busy && !found ? NOT_FOUND : OK;
    *count = found;
    return result;
}

#define LISTING(version) \
    int nvmlDeviceGetComputeRunningProcesses_##version(Handle h, u32 *count, Process *out) { \
        ENTER(ID(h)); \
        return processes(ID(h), count, out, NULL, 0); \
    }
LISTING(v2)
LISTING(v3)

int nvmlDeviceGetProcessUtilization(Handle h, ProcessUse *out, u32 *count, u64 since_us) {
    ENTER(ID(h));
    if (ID(h) > MAX_GPUS) return NOT_SUPPORTED;
    return since_us > now_s() * 1e6 ? NOT_FOUND : processes(ID(h), count, NULL, out, 1);
}

typedef struct { int device; double at_s; } GpmSample;
typedef struct { u32 id, result; double value; char *names[3]; } GpmMetric;
typedef struct { u32 version, count; GpmSample *first, *second; GpmMetric metrics[]; } GpmRequest;
int nvmlGpmQueryDeviceSupport(Handle h, u32 *out) { ENTER(ID(h)); GET(ID(h), "gpm", out[1]); return OK; }
int nvmlGpmSampleAlloc(GpmSample **out) { *out = calloc(1, sizeof **out); return OK; }
int nvmlGpmSampleFree(GpmSample *sample) { free(sample); return OK; }
int nvmlGpmSampleGet(Handle h, GpmSample *out) { ENTER(ID(h)); *out = (GpmSample){ID(h), now_s()}; return OK; }

int nvmlGpmMigSampleGet(Handle h, u32 instance, GpmSample *out) {
    ENTER(ID(h));
    for (int slot = 0; slot < 7 && ID(h) <= MAX_GPUS; slot++) {
        double found;
        *out = (GpmSample){100 * (ID(h) + 1) + slot, now_s()};
        if (!number(out->device, "gpu_instance", &found) && found == instance) return OK;
    }
    return INVALID_ARGUMENT;
}

int nvmlGpmMetricsGet(GpmRequest *request) {
    ENTER(request->second->device);
    if (request->version != 1) return BAD_VERSION;
    if (!request->first->at_s || request->second->at_s - request->first->at_s <= 0.1) return INVALID_ARGUMENT;
    for (GpmMetric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        char key[16];
        snprintf(key, sizeof key, "gpm_%u", metric->id);
        metric->result = number(request->second->device, key, &metric->value);
    }
    return OK;
}

/* The driver's "xid_N" is "GPU CODE GPU_INSTANCE". A set sees only those that follow a GPU's registration. */
typedef struct { int next, first[MAX_GPUS + 1]; char registered[MAX_GPUS + 1]; } EventSet;
typedef struct { Handle device; u64 type, data; u32 gpu_instance, compute_instance; } Event;
static int xid(int position, char *out) {
    char key[24];
    snprintf(key, sizeof key, "xid_%d", position);
    return !text(DRIVER, key, out, TEXT);
}

int nvmlEventSetCreate(EventSet **out) { ENTER(DRIVER); *out = calloc(1, sizeof **out); return OK; }

int nvmlDeviceRegisterEvents(Handle h, u64 types, EventSet *set) {
    char line[TEXT];
    ENTER(ID(h));
    while (xid(set->first[ID(h)], line)) set->first[ID(h)]++;
    set->registered[ID(h)] = (types & 8) != 0;
    return OK;
}

int nvmlEventSetWait_v2(EventSet *set, Event *out, u32 timeout_ms) {
    char line[TEXT];
    int gpu;
    ENTER(DRIVER);
    while (xid(set->next, line)) {
        sscanf(line, "%d %llu %u", &gpu, &out->data, &out->gpu_instance);
        out->device = HANDLE(gpu), out->type = 8;
        if (set->next++ >= set->first[gpu] && set->registered[gpu]) return OK;
    }
    if (timeout_ms) usleep(timeout_ms * 1000);
    return TIMEOUT;
}
