/* Connect your sensor here, or pass your own file to `edgefed esp32 flash --sensor`.
 *
 * The device calls this once at boot and then once a second, and prints each decision. For another
 * rate, of up to 20 Hz, return that too: (ef_sensor){readings, 2, 20}.
 * Give the same names and counts every time: a bundle that needs a feature which is not among them
 * is refused. Their order does not matter, and the model may use only some.
 *
 *     ef_sensor ef_sensor_read(void) {
 *         static float temperature, humidity;
 *         static const ef_reading readings[] = {
 *             {"Temperature", &temperature, 1},
 *             {"Humidity", &humidity, 1},
 *         };
 *         temperature = read_my_thermometer();
 *         humidity = read_my_hygrometer();
 *         return (ef_sensor){readings, 2};
 *     }
 *
 * A feature with categories takes its code in the same way, or its text from an array of char:
 *
 *             {"Grade", .text = grade},
 *
 * With no readings, as below, the device takes any bundle and answers only on its serial port.
 */
#include "core/sensor.h"

ef_sensor ef_sensor_read(void) { return (ef_sensor){NULL, 0}; }
