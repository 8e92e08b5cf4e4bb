/* Why something was not done. A device reports the text of its last refusal to the server. */
#pragma once

typedef enum {
    EF_OK,
    EF_NOT_A_BUNDLE,
    EF_NEWER_FORMAT,
    EF_DAMAGED_BUNDLE,
    EF_TRUNCATED,
    EF_TOO_LARGE,
    EF_OTHER_MODEL,
    EF_NOT_NEWER,
    EF_UNKNOWN_KEY,
    EF_RETIRED_KEY,
    EF_BAD_SIGNATURE,
    EF_MISSING_FEATURE,
    EF_DAMAGED_MODEL,
    EF_UNSUPPORTED_MODEL,
    EF_ARENA_TOO_SMALL,
    EF_WRONG_TEST_INPUT,
    EF_WRONG_TEST_OUTPUT,
    EF_FLASH_FAILED,
    EF_NO_MODEL,
    EF_NOT_STARTED,
    EF_OTHER_RATE,
    EF_NO_BASELINE_AREA,
    EF_LEARNING,
    EF_NO_BASELINE,
    EF_DAMAGED_BASELINE,
    EF_OTHER_BASELINE,
    EF_NOT_FOR_ANOMALIES,
    EF_TOO_FEW_ROWS,
    EF_NO_READINGS,
} ef_status;

const char *ef_status_text(ef_status status);

/* Return from the calling function unless `call` gives EF_OK. */
#define EF_TRY(call)                        \
    do {                                    \
        const ef_status tried_ = (call);    \
        if (tried_ != EF_OK) return tried_; \
    } while (0)
