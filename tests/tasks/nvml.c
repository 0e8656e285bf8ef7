/* A stand-in for NVIDIA's management library, with cards of 16 and 80 GiB.
 * The file "pid" in $SCAVENGE_TEST_LAB
 * names a process that uses 300 bytes of each; a stranger uses 4000. The file "split" there splits
 * the second card with MIG, and "exclusive" puts both in exclusive-process mode. With a folder
 * "users" there, the processes on card 1 are the pids in users/1, and so on; "clients" is the same
 * for those of MPS. With "large", each uses 1.25 GiB. -DOLD leaves out what drivers before 510 lack.
 * It also stands in for CUDA's own library, for which card 1 is the fastest. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct process { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; };

struct pci { char legacy[16]; unsigned domain, bus; };

static int has(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("SCAVENGE_TEST_LAB"), name);
    return access(path, F_OK) == 0;
}

int nvmlInit_v2(void) { return 0; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return 0; }
int nvmlDeviceGetHandleByUUID(char *uuid, long *card) { return sscanf(uuid, "GPU-%ld", card) != 1; }
int nvmlDeviceGetUUID(long card, char *uuid, unsigned size) { return snprintf(uuid, size, card > 9 ? "MIG-%ld" : "GPU-%ld", card) < 0; }
int nvmlDeviceGetName(long card, char *name, unsigned size) { return snprintf(name, size, "Card %ld", card) < 0; }
int nvmlDeviceGetUtilizationRates(long card, unsigned *rates) { rates[0] = 40 * card; return 0; }

/* The second card comes first on the bus. */
int nvmlDeviceGetPciInfo_v3(long card, struct pci *pci) { pci->bus = 9 - card; return 0; }
int nvmlDeviceGetComputeMode(long card, int *mode) { *mode = has("exclusive") ? 3 : 0; return 0; }
int nvmlDeviceGetMigMode(long card, unsigned *now, unsigned *next) { *now = card == 2 && has("split"); return 0; }
int nvmlDeviceGetMaxMigDeviceCount(long card, unsigned *count) { *count = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(long card, unsigned index, long *part) {
    *part = 10 * card + index;
    return index < 2 ? 0 : 6; /* NVML_ERROR_NOT_FOUND */
}

/* After the version: total, reserved, free and used. */
int nvmlDeviceGetMemoryInfo_v2(long card, unsigned long long *memory) {
    memory[1] = (card == 1 ? 16ULL : 80ULL) << 30;
    memory[4] = 4300;
    return 0;
}

static int users_of(const char *kind, long card, unsigned *count, struct process *list) {
    char path[4096];
    unsigned room = list ? *count : 0, pid;
    snprintf(path, sizeof path, "%s/%s/%ld", getenv("SCAVENGE_TEST_LAB"), kind, card);
    FILE *file = fopen(path, "r");
    for (*count = 0; file && fscanf(file, "%u", &pid) == 1;)
        if (kill(pid, 0) == 0 && ++*count <= room) list[*count - 1] = (struct process){pid, has("large") ? 5ULL << 28 : 300};
    if (file) fclose(file);
    return *count > room ? 7 : 0;
}

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetUuid(unsigned char *uuid, int card) { memset(uuid, 0, 16); uuid[3] = card; return 0; }
int cuDeviceGet(int *card, int at) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES") ? getenv("CUDA_VISIBLE_DEVICES") : "0,1";
    if (2 * at >= (int)strlen(list)) return 101; /* CUDA_ERROR_INVALID_DEVICE */
    *card = list[2 * at] - '0' + 1;
    return 0;
}

#ifdef OLD
#define nvmlDeviceGetComputeRunningProcesses_v3 nvmlDeviceGetComputeRunningProcesses_v2
#else
int nvmlDeviceGetMPSComputeRunningProcesses_v3(long card, unsigned *count, struct process *list) {
    return users_of("clients", card, count, list);
}
#endif

int nvmlDeviceGetComputeRunningProcesses_v3(long card, unsigned *count, struct process *list) {
    if (has("users")) return users_of("users", card, count, list);
    char path[4096];
    int has_room = list && *count >= 2;
    *count = 2;
    if (!has_room) return 7; /* NVML_ERROR_INSUFFICIENT_SIZE */
    list[0] = (struct process){1, 4000};
    list[1] = (struct process){0, 300};
    snprintf(path, sizeof path, "%s/pid", getenv("SCAVENGE_TEST_LAB"));
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    int found = fscanf(file, "%u", &list[1].pid);
    fclose(file);
    /* Tells the task that it has been seen. */
    if (found == 1) remove(path);
    return 0;
}
