/* Stands in for `srun ... corun watchdog`: an agent that runs nothing, and says that each job ended.
 *
 * It replays what a real agent said, so of the protocol it knows only frames and four tags.
 * HOLLOW_OPENING is a file with the greeting and the Ready report, and HOLLOW_OUTCOME one with
 * what follows the attempt in an Ended report.
 */
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Positions in the enums of src/live/protocol.rs. */
enum { REQUEST_START = 1, REQUEST_RENEW = 9, REPORT_ENDED = 2, REPORT_HEARTBEAT = 8 };
enum { HEARTBEAT_MILLISECONDS = 1000, CAPACITY = 1 << 20 };

static unsigned char input[CAPACITY], output[CAPACITY], outcome[256];
static size_t received, unsent, outcome_length;

static size_t load(const char *variable, unsigned char *bytes, size_t capacity) {
    const char *path = getenv(variable);
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (!file) {
        fprintf(stderr, "%s names no readable file\n", variable);
        exit(1);
    }
    size_t length = fread(bytes, 1, capacity, file);
    fclose(file);
    return length;
}

static void flush(void) {
    if (unsent && write(STDOUT_FILENO, output, unsent) != (ssize_t)unsent) exit(1);
    unsent = 0;
}

static void append(const void *bytes, size_t length) {
    if (unsent + length > CAPACITY) flush();
    memcpy(output + unsent, bytes, length);
    unsent += length;
}

static void begin_report(unsigned char tag, size_t rest) {
    unsigned char head[] = {(rest + 1) & 0xff, (rest + 1) >> 8, 0, 0, tag};
    append(head, sizeof head);
}

/* An order begins with its attempt: two numbers, each ending with a byte below 128. */
static void answer_start(const unsigned char *order) {
    size_t length = 0;
    for (int numbers = 0; numbers < 2; length++) numbers += order[length] < 128;
    begin_report(REPORT_ENDED, length + outcome_length);
    append(order, length);
    append(outcome, outcome_length);
}

static int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(void) {
    outcome_length = load("HOLLOW_OUTCOME", outcome, sizeof outcome);
    unsent = load("HOLLOW_OPENING", output, sizeof output);
    flush();
    for (char letter = 0; letter != '\n';)
        if (read(STDIN_FILENO, &letter, 1) != 1) return 0;

    int64_t heartbeat = milliseconds() + HEARTBEAT_MILLISECONDS;
    for (int is_answered = 1;;) {
        int64_t now = milliseconds();
        if (is_answered && now >= heartbeat) {
            double seconds = now / 1000.0;
            begin_report(REPORT_HEARTBEAT, sizeof seconds);
            append(&seconds, sizeof seconds);
            heartbeat = now + HEARTBEAT_MILLISECONDS;
            is_answered = 0;
        }
        flush();
        struct pollfd source = {.fd = STDIN_FILENO, .events = POLLIN};
        if (poll(&source, 1, is_answered ? (int)(heartbeat - now) : -1) < 1) continue;
        ssize_t length = read(STDIN_FILENO, input + received, CAPACITY - received);
        if (length <= 0) return 0;
        received += length;

        size_t used = 0;
        while (received - used > 4) {
            const unsigned char *frame = input + used;
            size_t size = frame[0] | frame[1] << 8 | frame[2] << 16 | (size_t)frame[3] << 24;
            if (received - used - 4 < size) break;
            if (frame[4] == REQUEST_START) answer_start(frame + 5);
            is_answered |= frame[4] == REQUEST_RENEW;
            used += 4 + size;
        }
        memmove(input, input + used, received -= used);
    }
}
