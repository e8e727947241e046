# The estimator's word on the job as a whole. The arbiter hands it on to the nozzle controller.
builtin_interfaces/Time started  # the Status.started that the estimator has planned for
float64[2] entry                 # m; where spraying begins or carries on
float32 progress                 # 0 to 1
bool done
string problem                   # why there can be no decision; empty if there can
bool blind                       # too uncertain to spray on until the dust has settled
float64 arm_speed                # the Status.arm_speed that the estimator has planned for
string objection                 # why `start` must refuse the surface as it is now
string fault                     # the evidence contradicts the description: stop
string notice                    # what the job goes on without
string verdict                   # of the inspection; empty until there is one
string finding                   # the verdict's cause and place
bool waiting                     # the valve is to be shut, and the nozzle to travel to `entry`
bool planning                    # the next stage is being planned, so decisions may be late
float64 pump 1.0                 # the share of spray.flow that the pump is to be told
string stage                     # what is being laid, in words
