// Alternating projections. The host defines SIZE, a power of two, and BITS, its logarithm.

static float2 times(float2 a, float2 b) {
    return (float2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

static float2 direction(float2 value) {
    float magnitude = sqrt(value.x * value.x + value.y * value.y);
    return magnitude > 0.0f ? value / magnitude : (float2)(1.0f, 0.0f);
}

static uint reversed(uint index) {
    uint result = 0;
    for (uint bit = 0; bit < BITS; bit++) {
        result = result << 1 | (index >> bit & 1);
    }
    return result;
}

// One work group transforms one row (along = 1) or column (along = SIZE) in local memory, by radix
// 2. `sign` is 1 for the forward transform and -1 for the inverse.
__kernel void transform(__global float2 *wave, __global const float2 *twiddles, uint along,
                        float sign) {
    __local float2 line[SIZE];
    const uint first = get_local_id(0), workers = get_local_size(0);
    wave += get_group_id(0) * (SIZE / along);
    for (uint at = first; at < SIZE; at += workers) {
        line[reversed(at)] = wave[at * along];
    }
    for (uint span = 1; span < SIZE; span *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint pair = first; pair < SIZE / 2; pair += workers) {
            uint offset = pair & (span - 1), low = 2 * pair - offset;
            float2 twiddle = twiddles[offset * (SIZE / 2 / span)] * (float2)(1.0f, sign);
            float2 even = line[low], odd = times(line[low + span], twiddle);
            line[low] = even + odd;
            line[low + span] = even - odd;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint at = first; at < SIZE; at += workers) {
        wave[at * along] = line[at];
    }
}

// `sign` is 1 towards the detector and -1 back.
__kernel void propagate(__global float2 *wave, __global const float2 *propagator, float sign) {
    size_t pixel = get_global_id(0);
    wave[pixel] = times(wave[pixel], propagator[pixel] * (float2)(1.0f, sign));
}

__kernel void fit_measurement(__global float2 *wave, __global const float *amplitude) {
    size_t pixel = get_global_id(0);
    wave[pixel] = direction(wave[pixel]) * amplitude[pixel];
}

__kernel void fit_object(__global float2 *wave, __global const uchar *support) {
    size_t pixel = get_global_id(0);
    float2 value = wave[pixel];
    wave[pixel] = support[pixel] && value.y < 0.0f ? direction(value) : (float2)(1.0f, 0.0f);
}
