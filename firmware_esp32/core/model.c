#include "core/model.h"

#include "core/front_end.h"
#include "core/scaling.h"

static ef_status load_network(ef_model *model, ef_arena arena) {
    const ef_bundle *bundle = &model->bundle;
    ef_network *network = &model->network;
    EF_TRY(ef_outputs_start(&model->outputs, &arena, bundle));
    EF_TRY(model->engine->load(network, bundle->model, bundle->model_bytes, arena.at, arena.left));
    const bool fits = network->input_count == bundle->input_count &&
                      network->output_count == bundle->output_count;
    return fits ? EF_OK : EF_DAMAGED_BUNDLE;
}

ef_status ef_model_load(ef_model *model, ef_arena arena) {
    const ef_bundle *bundle = &model->bundle;
    const uint32_t window = bundle->windowing.window;
    model->samples_to_learn = 0;
    EF_TRY(ef_suspects_start(&model->suspects, &arena, bundle->feature_count, window ? window : 1));
    if (ef_bundle_has_series(bundle)) {
        model->sample = ef_arena_take(&arena, 4 * (uint64_t)bundle->step_inputs);
        if (!model->sample) return EF_ARENA_TOO_SMALL;
    }
    if (window) {
        EF_TRY(ef_stream_start(&model->stream, &arena, bundle));
        EF_TRY(ef_features_start(&model->spectrum, &arena, &bundle->windowing));
    }
    if (ef_model_kind(model) == EF_ANOMALY) {
        EF_TRY(ef_watch_start(&model->watch, &arena, bundle, ef_learner_room_bytes(bundle)));
    } else {
        EF_TRY(load_network(model, arena));
    }
    return ef_model_test(model);
}

ef_decision_kind ef_model_kind(const ef_model *model) {
    const ef_bundle *bundle = &model->bundle;
    return bundle->detector.matrix ? EF_ANOMALY : bundle->labels ? EF_LABEL : EF_VALUE;
}

uint32_t ef_model_sample_steps(const ef_model *model) { return model->bundle.steps; }

static void put_in_network(void *to, uint32_t input, float value) {
    ef_model *model = to;
    model->network.input[input] = ef_level(&model->bundle, value);
}

static void put_in_watch(void *to, uint32_t input, float value) {
    ef_model *model = to;
    model->watch.row[input] = ef_within(value, EF_LARGEST_SIGNAL);
}

static void put_cell(ef_model *model, uint32_t step, uint32_t feature, ef_cell cell) {
    const ef_bundle *bundle = &model->bundle;
    ef_suspects_note(&model->suspects, step, feature, ef_is_suspect(bundle, feature, cell));
    for (uint32_t i = 0, input = cell.first_input; i < cell.input_count; i++, input++) {
        const float scaled = ef_scaled(bundle, input, ef_cell_value(cell, i));
        if (model->sample) {
            model->sample[input] = scaled;
        } else {
            put_in_network(model, step * bundle->step_inputs + input, scaled);
        }
    }
}

void ef_model_set(ef_model *model, uint32_t step, uint32_t feature, float raw) {
    put_cell(model, step, feature, ef_cell_of_number(&model->bundle, feature, raw));
}

void ef_model_set_text(ef_model *model, uint32_t step, uint32_t feature, const char *text) {
    put_cell(model, step, feature, ef_cell_of_text(&model->bundle, feature, text));
}

bool ef_model_take_sample(ef_model *model, ef_sink sink) {
    const ef_bundle *bundle = &model->bundle;
    if (!bundle->windowing.window) {
        for (uint32_t i = 0; i < bundle->step_inputs; i++) sink.put(sink.to, i, model->sample[i]);
        return true;
    }
    if (!ef_stream_add(&model->stream, model->sample)) return false;
    ef_extract(&(ef_extraction){&bundle->windowing, &model->stream, &model->spectrum, sink});
    return true;
}

static ef_status answer_by_network(ef_model *model, ef_decision *decision) {
    const ef_sink sink = {put_in_network, model};
    if (model->sample && !ef_model_take_sample(model, sink)) return EF_OK;
    EF_TRY(model->engine->run(&model->network));
    ef_decide(&model->outputs, &model->bundle, model->network.output, decision);
    return EF_OK;
}

static ef_status answer_by_baseline(ef_model *model, ef_decision *decision) {
    const bool learning = model->samples_to_learn > 0;
    if (!learning) EF_TRY(model->watch.state);
    model->samples_to_learn -= learning;
    if (!ef_model_take_sample(model, (ef_sink){put_in_watch, model})) return EF_OK;
    if (learning) {
        ef_learner_add(&model->learner, &model->watch, &model->bundle);
    } else {
        ef_watch_decide(&model->watch, &model->bundle, decision);
    }
    return EF_OK;
}

ef_status ef_model_answer(ef_model *model, ef_decision *decision) {
    *decision = (ef_decision){.kind = EF_PENDING, .version = model->bundle.header.version};
    decision->features = model->bundle.features;
    decision->suspect = ef_suspects_close(&model->suspects);
    return ef_model_kind(model) == EF_ANOMALY ? answer_by_baseline(model, decision)
                                              : answer_by_network(model, decision);
}

/* Suspect samples need no forgetting, since a whole new window comes before the next decision. */
void ef_model_reset(ef_model *model) {
    const uint32_t left = model->samples_to_learn;
    ef_stream_reset(&model->stream);
    ef_outputs_reset(&model->outputs);
    if (left) {
        const bool windowed = model->bundle.windowing.window;
        ef_learner_expect(&model->learner,
                          windowed ? ef_stream_windows_in(&model->stream, left) : left);
    } else {
        ef_smoother_reset(&model->watch.smoother);
    }
}

uint32_t ef_model_least_to_learn(const ef_model *model) {
    const ef_windowing *windowing = &model->bundle.windowing;
    if (!windowing->window) return EF_LEAST_BASELINE_ROWS;
    return windowing->window + (EF_LEAST_BASELINE_ROWS - 1) * windowing->stride;
}

ef_status ef_model_learn(ef_model *model, uint32_t samples) {
    if (ef_model_kind(model) != EF_ANOMALY) return EF_NOT_FOR_ANOMALIES;
    if (samples < ef_model_least_to_learn(model)) return EF_TOO_FEW_ROWS;
    ef_learner_start(&model->learner, &model->watch, &model->bundle);
    model->samples_to_learn = samples;
    ef_model_reset(model);
    return EF_OK;
}
