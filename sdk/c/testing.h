// For a plugin's tests, which run natively: drives the plugin in a real host, through `vivarium harness`.
// Include it first, in one file, and compile with `-I.vivarium/sdk`. Anything unexpected ends the test with status 1.

#ifndef VIVARIUM_TESTING_H
#define VIVARIUM_TESTING_H

#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "json.c"
#include "text.c"

typedef struct {
    pid_t process;
    FILE *requests, *answers;
} viv_host;

#define VIV_EXPECT(condition) viv_expect(condition, __FILE__, __LINE__, #condition)
#define VIV_EXPECT_TEXT(found, expected) viv_expect_text(found, expected, __FILE__, __LINE__)

static inline void viv_expect(bool holds, const char *file, int line, const char *what) {
    if (holds) return;
    fprintf(stderr, "%s:%d: expected %s\n", file, line, what);
    exit(1);
}

static inline void viv_expect_text(const char *found, const char *expected, const char *file, int line) {
    const char *what = viv_format("%s, found %s", viv_quote(expected), viv_quote(found));
    viv_expect(found && strcmp(found, expected) == 0, file, line, what);
}

// Starts a host with empty state and everything granted. `flags` are `vivarium run`'s, as shell words.
// $VIVARIUM names the binary, and $VIVARIUM_PLUGIN a file to use in place of `plugin`.
static inline viv_host viv_host_start(const char *plugin, const char *flags) {
    const char *command = viv_format("exec \"${VIVARIUM:-vivarium}\" harness \"${VIVARIUM_PLUGIN:-$0}\" %s", flags);
    int in[2], out[2];
    VIV_EXPECT(pipe(in) == 0 && pipe(out) == 0);
    // Or a later host would hold this one's input open.
    VIV_EXPECT(fcntl(in[1], F_SETFD, FD_CLOEXEC) == 0 && fcntl(out[0], F_SETFD, FD_CLOEXEC) == 0);
    pid_t process = fork();
    VIV_EXPECT(process >= 0);
    if (process == 0) {
        dup2(in[0], STDIN_FILENO);
        dup2(out[1], STDOUT_FILENO);
        execl("/bin/sh", "sh", "-c", command, plugin, (char *)NULL);
        _exit(127);
    }
    close(in[0]);
    close(out[1]);
    return (viv_host){process, fdopen(in[1], "w"), fdopen(out[0], "r")};
}

static inline void viv_host_stop(viv_host host) {
    fclose(host.requests);
    fclose(host.answers);
    waitpid(host.process, NULL, 0);
}

// Sends any of the harness's requests, and gives its value.
static inline viv_json viv_host_ask(viv_host host, viv_json request) {
    for (const char *at = request; *at; at++) fputc(*at == '\n' ? ' ' : *at, host.requests);
    fputc('\n', host.requests);
    fflush(host.requests);
    char *line = NULL;
    ssize_t length = getline(&line, &(size_t){0}, host.answers);
    viv_json answer = length > 0 ? viv_copy(line, (size_t)length) : NULL;
    free(line);
    viv_json value = viv_member(answer, "ok");
    if (!value) {
        fprintf(stderr, "%s: %s\n", request, viv_string(viv_member(answer, "error"), "the host has stopped"));
        exit(1);
    }
    return value;
}

// Enables these feature sets, a JSON array, and no others.
static inline void viv_host_grant(viv_host host, viv_json features) {
    viv_host_ask(host, viv_format("{\"op\":\"grant\",\"features\":%s}", features));
}

// Gives the first text of the tool's result, after `error: ` if the tool failed.
static inline const char *viv_host_call(viv_host host, const char *tool, viv_json arguments) {
    const char *request = viv_format("{\"op\":\"call\",\"tool\":%s,\"arguments\":%s}", viv_quote(tool), arguments);
    viv_json result = viv_host_ask(host, request);
    const char *text = viv_string(viv_member(viv_first(viv_member(result, "content")), "text"), "");
    return viv_bool(viv_member(result, "isError"), false) ? viv_format("error: %s", text) : text;
}

// Fires the timer that is due next. None fires by itself.
static inline void viv_host_fire_timer(viv_host host) {
    viv_host_ask(host, VIV_JSON({"op": "fire_timer"}));
}

// Posts a body to a webhook, with its signature or token. Gives the response's `status`, `headers` and `text`.
static inline viv_json viv_host_webhook(viv_host host, const char *name, const char *body) {
    const char *request = viv_format("{\"op\":\"webhook\",\"name\":%s,\"body\":%s}", viv_quote(name), viv_quote(body));
    return viv_host_ask(host, request);
}

// Gives the next event's text, or NULL if none comes.
static inline const char *viv_host_next_event(viv_host host) {
    return viv_string(viv_member(viv_host_ask(host, VIV_JSON({"op": "next_event"})), "text"), NULL);
}

#endif
