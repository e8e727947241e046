# The job's state: sent at every change, and ten times a second.
string IDLE=idle
string READY=ready
string APPROACHING=approaching
string SPRAYING=spraying
string INSPECTING=inspecting
string PAUSED=paused
string DONE=done
string FAULT=fault

string ACCEPTED=accepted
string REJECTED=rejected
string UNVERIFIED=unverified

std_msgs/Header header
string state
string reason
builtin_interfaces/Time started  # when `start` was last accepted; zero before that
float32 progress                 # 0 to 1
bool valve_open
string verdict                   # empty until the state is done; `reason` has its cause and place
bool cancelled                   # the job was given up, and no other has been started since
float64 arm_speed                # share of the commanded speed that the job is to be planned for
float64 flow_command             # m^3/s that the pump is told; 0 unless a job is running
string stage                     # what a running job is laying, in words
