#include "core/model.h"

#include "core/front_end.h"
#include "core/scaling.h"

ef_status ef_model_load(ef_model *model, ef_arena arena) {
    const ef_bundle *bundle = &model->bundle;
    ef_network *network = &model->network;
    EF_TRY(ef_suspects_start(&model->suspects, &arena, bundle->feature_count, 1));
    EF_TRY(model->engine->load(network, bundle->model, bundle->model_bytes, arena.at, arena.left));
    if (network->input_count != bundle->step_inputs * bundle->steps ||
        network->output_count != bundle->label_count) {
        return EF_DAMAGED_BUNDLE;
    }
    return ef_model_test(model);
}

ef_decision_kind ef_model_kind(const ef_model *model) {
    (void)model;
    return EF_LABEL;
}

uint32_t ef_model_sample_steps(const ef_model *model) { return model->bundle.steps; }

/* Every value that the front end makes passes through here. */
static void put_input(ef_model *model, uint32_t step, uint32_t input, float value) {
    const ef_bundle *bundle = &model->bundle;
    model->network.input[step * bundle->step_inputs + input] =
        ef_level(bundle, ef_scaled(bundle, input, value));
}

static void put_cell(ef_model *model, uint32_t step, uint32_t feature, ef_cell cell) {
    ef_suspects_note(&model->suspects, step, feature, ef_is_suspect(&model->bundle, feature, cell));
    for (uint32_t i = 0; i < cell.input_count; i++) {
        put_input(model, step, cell.first_input + i, ef_cell_value(cell, i));
    }
}

void ef_model_set(ef_model *model, uint32_t step, uint32_t feature, float raw) {
    put_cell(model, step, feature, ef_cell_of_number(&model->bundle, feature, raw));
}

void ef_model_set_text(ef_model *model, uint32_t step, uint32_t feature, const char *text) {
    put_cell(model, step, feature, ef_cell_of_text(&model->bundle, feature, text));
}

ef_status ef_model_answer(ef_model *model, ef_decision *decision) {
    *decision = (ef_decision){.kind = EF_PENDING, .version = model->bundle.header.version};
    decision->features = model->bundle.features;
    decision->suspect = ef_suspects_close(&model->suspects);
    EF_TRY(model->engine->run(&model->network));
    ef_decide(&model->bundle, model->network.output, decision);
    return EF_OK;
}
