/* A device's topics, and the messages from which Home Assistant makes its entities. */
#pragma once

#include "core/mqtt.h"

void ef_decision_topic(const ef_settings *settings, char topic[EF_TOPIC_BYTES]);
void ef_availability_topic(const ef_settings *settings, char topic[EF_TOPIC_BYTES]);

/* Of all kinds of decision together. */
extern const uint32_t ef_entity_count;

/* The payload is empty if this kind of decision does not have that entity. */
void ef_discovery_message(const ef_settings *settings, uint32_t entity, ef_decision_kind kind,
                          bool has_will, char topic[EF_TOPIC_BYTES],
                          char payload[EF_MESSAGE_BYTES]);
