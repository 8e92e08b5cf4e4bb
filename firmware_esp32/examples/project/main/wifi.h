/* The application's own network. Put yours in its place: edgefed takes whichever is up. */
#pragma once

/* Join the network that `edgefed esp32 provision` named, and stay on it. */
void wifi_start(const char *host_name);
