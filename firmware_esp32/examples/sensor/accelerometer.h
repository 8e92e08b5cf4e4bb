/* An MPU-6050 on I2C. Put your own sensor in its place. */
#pragma once

void accelerometer_start(void);

/* x, y and z in m/s^2. All three are NAN if the sensor does not answer. */
void accelerometer_read(float axes[3]);
