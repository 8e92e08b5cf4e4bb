#include "core/status.h"

const char *ef_status_text(ef_status status) {
    switch (status) {
    case EF_OK: return "ok";
    case EF_NOT_A_BUNDLE: return "not a bundle";
    case EF_NEWER_FORMAT: return "bundle format needs newer firmware";
    case EF_DAMAGED_BUNDLE: return "damaged bundle";
    case EF_TRUNCATED: return "not the size that its header gives";
    case EF_TOO_LARGE: return "larger than the flash slot";
    case EF_OTHER_MODEL: return "made for another model name";
    case EF_NOT_NEWER: return "older than the live version";
    case EF_UNKNOWN_KEY: return "signed with an unknown key";
    case EF_RETIRED_KEY: return "signed with a retired key";
    case EF_BAD_SIGNATURE: return "bad signature";
    case EF_MISSING_FEATURE: return "the sensor lacks a feature";
    case EF_DAMAGED_MODEL: return "damaged model";
    case EF_UNSUPPORTED_MODEL: return "the engine cannot run this model";
    case EF_ARENA_TOO_SMALL: return "needs a larger arena";
    case EF_WRONG_TEST_INPUT: return "wrong input for a test's raw values";
    case EF_WRONG_TEST_OUTPUT: return "wrong output for a test input";
    case EF_FLASH_FAILED: return "flash write failed";
    case EF_NO_MODEL: return "no model yet";
    case EF_NOT_STARTED: return "edgefed has not been started";
    case EF_OTHER_RATE: return "made for another sample rate than the sensor's";
    case EF_NO_BASELINE_AREA: return "an anomaly model needs the partition 'baseline'";
    case EF_LEARNING: return "it must wait until the baseline has been learnt";
    case EF_NO_BASELINE: return "no baseline yet; 'learn N' takes the next N rows as normal";
    case EF_DAMAGED_BASELINE: return "the stored baseline is damaged; 'learn N' makes a new one";
    case EF_OTHER_BASELINE: return "the baseline is of other features; 'learn N' makes a new one";
    case EF_NOT_FOR_ANOMALIES: return "only an anomaly model learns a baseline";
    case EF_TOO_FEW_ROWS: return "too few rows or windows for a baseline";
    case EF_NO_READINGS: return "the rows for the baseline had no readings";
    }
    return "unknown";
}
