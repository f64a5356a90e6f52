# Metres, seconds, degrees and dB. Only talkers is required.
rate: 16000
seconds: 20
hiss: -40                  # each microphone's own noise, relative to the speech; null for none
noise: null                # pink noise from all directions, relative to the speech
seed: 0                    # of the noises, the turns and the sway
# turns: {shortest: 2, longest: 5, overlap: 1}   # everyone in turn, each starting up to so long before the last ends

room:
  size: [4.5, 3.6, 2.5]    # x along the array, y towards the talkers, z up
  rt60: 0.2                # 0 for no echo

array:
  spacing: 0.04            # between neighbours, in a line along x
  count: 2
  # positions: [[-0.02, 0, 0], [0.02, 0, 0]]   # from the centre, in place of spacing and count
  # radius: 0.03                               # a ring of count, clockwise from straight ahead
  # each: 0.2                                  # a microphone this far in front of each of count talkers
  # centre: [2.2, 1.2, 1.2]                    # from the room's corner
  # xy: 90                                     # two cardioids this far apart; coincident without a spacing

talkers:
  - angle: -35             # 0 is straight ahead; negative is microphone 1's side
    distance: 1.0          # from the array's centre
    height: 0              # above it
    sway: 0                # how far a seated head leans to either side; 0.05 is usual
    voice: ljspeech        # ljspeech, john, cori, or a dry recording's file; repeats if too short
    skip: 0                # begin this far into the voice
  - path: [[8, 50], [10, 20]]    # [seconds, degrees], in place of angle: walks from 50° to 20°
    speaks: [[0, 13], [16, 20]]  # [start, end]; throughout if left out
    level: -2                    # as heard at the array
    voice: john
